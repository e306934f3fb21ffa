"""The app whose jobs are in version_1_more.json. They were stored while "later" was shut."""

from tests.support.sources import program

TASKS = program(__file__, "second_shop")

# `django.tasks` needs Django 6.0.
NATIVE_CONFIG = """
    TASKS = {"default": {"BACKEND": "django_integration.backend.RedisBackend", "QUEUES": []}}
"""
NATIVE_TASKS = """
    import django.tasks

    @django.tasks.task(queue_name="native", takes_context=True)
    def native(context, first, second=None):
        if first == "fail" and not ledger.gate_is_open("later"):
            raise ConnectionError("refused")
        return [first, second, context.attempt]
"""
