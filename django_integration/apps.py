from django.apps import AppConfig


class RedisTasksConfig(AppConfig):
    name = "django_integration"
    verbose_name = "Background jobs"
    default_auto_field = "django.db.models.BigAutoField"
