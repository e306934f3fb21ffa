"""Under django-tenants, a job runs in its sender's tenant, with no setting."""

import pytest

from tests.support.outbox import age
from tests.support.sources import program

MODELS = """
    from django.db import models
    from django_tenants.models import DomainMixin, TenantMixin

    class Tenant(TenantMixin):
        name = models.CharField(max_length=20)

    class Domain(DomainMixin):
        pass
"""
CONFIG = """
    SHARED_APPS = ["django_tenants", "shop", "django.contrib.contenttypes", "django_integration"]
    TENANT_APPS = ["django.contrib.contenttypes", *{more_tenant_apps!r}]
    INSTALLED_APPS = SHARED_APPS
    DATABASES = {{"default": {entry!r}}}
    DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
    TENANT_MODEL, TENANT_DOMAIN_MODEL = "shop.Tenant", "shop.Domain"
    TENANT_LIMIT_SET_CALLS = True
"""


@pytest.fixture
def tenants(project, postgres):
    def create(more_tenant_apps=(), max_age=0, **settings):
        entry = postgres.create_database() | {"ENGINE": "django_tenants.postgresql_backend"}
        entry["CONN_MAX_AGE"] = max_age
        config = CONFIG.format(entry=entry, more_tenant_apps=more_tenant_apps)
        source, files = program(__file__, "tenants"), {"shop/models.py": MODELS}
        app = project(source, "django", config=config, files=files, **settings)
        app.run("from django.core.management import call_command")
        app.run(
            "call_command('makemigrations', 'shop'); __import__('importlib').invalidate_caches()"
        )
        app.run("call_command('migrate_schemas', shared=True); create_tenants()")
        return app

    return create


def seen(app):
    return sorted((event.key, event.data["schema"]) for event in app.ledger.events("saw"))


@pytest.mark.parametrize("max_age", [0, 60])
def test_a_job_never_inherits_the_tenant_of_the_job_before(tenants, max_age):
    app = tenants(max_age=max_age)
    app.run("""
        for then_query in (True, False):
            wander.delay("a", then_query)
            look.delay("no tenant")
            wander.delay("a", then_query)
            with inside("b"):
                look.delay("b")
    """)
    app.burst("-t", "1")
    assert seen(app) == [("b", "b")] * 2 + [("no tenant", "public")] * 2
    assert app.ledger.events("saw", "b")[0].data["name"] == "B"


def test_the_tenant_goes_wherever_the_job_leads(tenants):
    app = tenants()
    app.run("""
        from asgiref.sync import async_to_sync
        with inside("a"):
            send_everything()
            async_to_sync(async_view)()
            prepared = look.prepare("prepared")
        prepared.delay()
    """)
    app.worker()
    app.ledger.wait_for("saw", count=12)
    assert {schema for _, schema in seen(app)} == {"a"}, seen(app)


def test_the_jobs_of_two_tenants_are_never_merged(tenants):
    app = tenants()
    app.run("for name in 'abab':\n with schema_context(name): refresh.delay()")
    app.burst()
    assert seen(app) == [("unique", "a"), ("unique", "b")]


def test_a_job_of_a_deleted_tenant_is_dead(tenants):
    app = tenants()
    app.run("with inside('a'): look.delay('a')")
    app.run("Tenant.objects.get(schema_name='a').delete(force_drop=True); None")
    assert "tenant 'a', which no longer exists" in app.burst().output
    assert (seen(app), app.counts()["dead"]) == ([], 1)


@pytest.mark.parametrize("more_tenant_apps", [[], ["django_integration"]])
def test_the_outbox_is_in_the_public_schema(tenants, redis_server, more_tenant_apps):
    app = tenants(more_tenant_apps)
    redis_server.stop()
    app.run("""
        from django.db import transaction
        with inside("a"):
            with transaction.atomic():
                look.delay("in a transaction")
            look.delay("outside")
            assert schema() == "a"
    """)
    redis_server.start()
    app.run(f"connection.cursor().execute({age()!r}); None")
    app.burst()
    assert seen(app) == [("in a transaction", "a"), ("outside", "a")]


def test_an_eager_job_leaves_its_senders_tenant_alone(tenants):
    app = tenants(EAGER=True)
    after = app.run("""
        with inside("a"):
            look.delay("a")
            wander.delay("b", True)
            look_from_a_coroutine.delay()
            after = schema()
        after
    """)
    assert (after, {schema for _, schema in seen(app)}) == ("a", {"a"})
