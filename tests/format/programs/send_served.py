from django.db import transaction
from shop.tasks import alarm, broken, debounced, hourly, mended_later, native, step

from redis_tasks import chain, group


def on(queue, key, **options):
    return step.using(queue=queue, **options).prepare(key)


ids = {"paused": on("paused", "paused").delay()}
ids["dead"] = mended_later.using(queue="farewells").delay("alone")
ids["after dead"] = chain(
    mended_later.using(queue="farewells").prepare("mended"),
    group([on("farewells", "near"), on("far", "far")], then=on("far", "after dead")),
).delay()
ids["first alarm"] = group(
    [broken.using(queue="once").prepare(), broken.using(queue="unserved").prepare()],
    on_failure=alarm,
).delay()
hourly.delay("first of the hour"), hourly.delay("second of the hour")
debounced.delay("debounced")
ids["native done"] = native.enqueue("done", second={"a": [1]})
ids["native failed"] = native.enqueue("fail")
ids["announced"] = on("news", "announced", countdown=1).delay()
ids["announced"].result(30)
