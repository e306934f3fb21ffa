"""Support for django-tenants, which keeps the active tenant on each thread's connection."""

from asyncio import _get_running_loop
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import get_ident
from typing import Any

from django.conf import settings
from django.db import connections

from django_integration.db.connections import Database
from redis_tasks.app.propagation import Propagator
from redis_tasks.execution.attempt import current_attempt
from redis_tasks.protocol.message import TENANT

# django-tenants keeps these attributes on a connection. `reset` looks after them.
ATTRIBUTES = (
    *("tenant", "schema_name", "include_public_schema"),
    *("search_path_set_schemas", "_setting_search_path"),
)

# This is the tenant that was set last, and the thread that set it. A coroutine and its threads have
# a connection each, so only a context variable can tell one of them what another has set.
_latest: ContextVar[tuple[Any, int]] = ContextVar("redis_tasks.tenant", default=(None, 0))


def are_in_use() -> bool:
    engines = (each.get("ENGINE", "") for each in settings.DATABASES.values())
    return hasattr(settings, "TENANT_MODEL") and (
        "django_tenants" in settings.INSTALLED_APPS
        or any(engine.startswith("django_tenants.") for engine in engines)
    )


@cache
def watch() -> None:
    """Record each change of tenant, and give a job's tenant to each connection that it creates."""
    from django_tenants.postgresql_backend.base import DatabaseWrapper

    original = DatabaseWrapper.set_tenant

    def set_tenant(database: Any, tenant: Any, *args: Any, **kwargs: Any) -> None:
        if database.alias == _alias():
            if database.tenant is not None:
                _latest.set((tenant, get_ident()))
            elif current_attempt.get():  # the connection is being created
                tenant = _latest.get()[0] or tenant
        original(database, tenant, *args, **kwargs)

    DatabaseWrapper.set_tenant = set_tenant


class Tenant(Propagator):
    """Carries the name of the tenant's schema."""

    name = TENANT
    blocks = True

    def capture(self) -> str | None:
        tenant, thread = _latest.get()
        is_inherited = _get_running_loop() or (thread != get_ident() and _schema_of(tenant))
        return _schema_of(tenant if is_inherited else _connection().tenant)

    def restore(self, value: str) -> None:
        """Set the tenant's model instance, as django-tenants' middleware does for a request."""
        from django_tenants.utils import get_tenant_model, schema_exists

        connection = _connection()
        reset(connection)
        tenants = get_tenant_model()._base_manager.using(_alias())
        if tenant := next(iter(tenants.filter(schema_name=value)), None):
            connection.set_tenant(tenant)
        elif schema_exists(value):
            connection.set_schema(value)
        else:  # PostgreSQL would skip the missing schema, and the job would use the public one
            raise LookupError(f"the job was sent from tenant {value!r}, which no longer exists")


def public_schema() -> str:
    return getattr(settings, "PUBLIC_SCHEMA_NAME", "public")


def has_tenants(database: Database) -> bool:
    return hasattr(database, "set_schema_to_public")


def reset(database: Any) -> None:
    """Select the public schema, unless that is selected already or there are no tenants."""
    if has_tenants(database) and (
        database.schema_name != public_schema() or hasattr(database.tenant, "pk")
    ):
        database.set_schema_to_public()


@contextmanager
def in_public_schema() -> Iterator[None]:
    """Leave the caller's tenant for the length of the block."""
    connection = _connection()
    tenant, include_public = connection.tenant, connection.include_public_schema
    reset(connection)
    try:
        yield
    finally:
        connection.set_tenant(tenant, include_public)


def _schema_of(tenant: Any) -> str | None:
    return tenant.schema_name if tenant and tenant.schema_name != public_schema() else None


def _alias() -> str:
    return getattr(settings, "TENANT_DB_ALIAS", "default")


def _connection() -> Any:
    return connections[_alias()]
