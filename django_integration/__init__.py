"""Django support. Add "django_integration" to INSTALLED_APPS."""

from django_integration.adapter import integration
from redis_tasks import task
from redis_tasks.app.application import activate, refuse_configured

refuse_configured("Django", "Django's settings")
activate(integration)

__all__ = ["task"]
