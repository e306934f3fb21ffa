"""Django support. Add "django_integration" to INSTALLED_APPS."""

from django_integration.adapter import app
from redis_tasks import task
from redis_tasks.app.application import activate, refuse_configured

refuse_configured("Django", "Django's settings")
activate(app)

__all__ = ["task"]
