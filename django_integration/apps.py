from django.apps import AppConfig

from django_integration import checks


class RedisTasksConfig(AppConfig):
    name = "django_integration"
    verbose_name = "Background jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register()
