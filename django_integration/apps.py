from django.apps import AppConfig

from django_integration import checks
from django_integration.db import tenants


class RedisTasksConfig(AppConfig):
    name = "django_integration"
    verbose_name = "Background jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register()
        if tenants.are_in_use():
            tenants.watch()
