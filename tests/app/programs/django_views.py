import os

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import transaction
from django.http import HttpResponse
from django.urls import path

os.environ["DJANGO_SETTINGS_MODULE"] = "config"
wsgi, asgi = get_wsgi_application(), get_asgi_application()

from shop.tasks import time, work  # noqa: E402


def plain(request, key):
    return HttpResponse(work.delay(key).id)


async def awaited(request, key):
    return HttpResponse((await work.adelay(key)).id)


async def ping(request, key):
    return HttpResponse()


@transaction.atomic
def atomic(request, key):
    work.delay(key)
    time.sleep(0.01)  # so that other requests come in between
    transaction.set_rollback(key % 2 == 1)
    return HttpResponse()


views = (plain, awaited, ping, atomic)
urlpatterns = [path(f"{view.__name__}/<int:key>", view) for view in views]
