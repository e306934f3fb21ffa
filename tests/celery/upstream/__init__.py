"""Runs Celery's own integration tests against an adopted app: `make celery-suite`.

It downloads Celery's source distribution, replaces `t/integration/conftest.py` with
conftest_for_celery.py, and runs the tests twice: on Celery's worker, and on ours.
"""
