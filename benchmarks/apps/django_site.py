"""Django's default settings, plus what each integration asks for."""

from work import case

INTEGRATIONS = {
    "ours_app": ["django_integration"],
    "dramatiq_app": ["django_dramatiq"],
    "huey_app": ["huey.contrib.djhuey"],
    "rq_app": ["django_rq"],
    "celery_app": [],
    "procrastinate_app": ["procrastinate.contrib.django"],
    "django_tasks_db_app": ["django_tasks_db"],
    "bare_app": [],
}

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", *INTEGRATIONS[case.app]]
DATABASES = {"default": case.database}
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "DIRS": ["."]}]

if case.app == "django_tasks_db_app":
    TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
REDIS_TASKS = {"URL": case.url, "IMPORTS": [case.app]}
HUEY = {"name": "huey", "url": case.url, "results": False}
RQ_QUEUES = {"default": {"URL": case.url}}
DRAMATIQ_BROKER = {
    "BROKER": "dramatiq.brokers.redis.RedisBroker",
    "OPTIONS": {"url": case.url},
    "MIDDLEWARE": [
        "dramatiq.middleware.AgeLimit",
        "dramatiq.middleware.TimeLimit",
        "dramatiq.middleware.Callbacks",
        "dramatiq.middleware.Retries",
        "django_dramatiq.middleware.DbConnectionsMiddleware",
    ],
}
