import os

from celery import Celery

import redis_tasks

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config")

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
redis_tasks.celery.adopt(app)
