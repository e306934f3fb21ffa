import pytest

from tests.support.sources import combine, program


@pytest.fixture
def celery_shop(project, redis_server):
    """`celery_shop(source, front_end, conf={...})` is a project whose Celery `app` is adopted."""

    def create(source="", front_end="plain", conf=(), **options):
        backend = redis_server.url.removesuffix("0") + "1"
        conf = {"result_backend": backend, "worker_concurrency": 1, **dict(conf)}
        parts = f"CONF = {conf!r}", program(__file__, "celery_app"), source
        return project(combine(*parts), front_end, **options)

    return create
