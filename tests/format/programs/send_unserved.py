# This runs after send_served.py in the same shell, and uses its names.
# ruff: noqa: F821
from shop.tasks import broken, native, unique

from redis_tasks import chain

ids["native waiting"] = native.using(priority=5).enqueue("waiting", second=2)
ids["watched"] = on("news", "watched").delay()
try:  # noqa: SIM105
    ids["watched"].result(0.1)
except TimeoutError:
    pass
ids["cancelled"] = on("news", "cancelled").delay()
ids["cancelled"].cancel()
ids["unique"] = unique.delay()
unique.delay()
with transaction.atomic():
    ids["merged"] = unique.delay()
for key, options in {
    "in time": {"expires": 3600},
    "too late": {"expires": 0.2},
    "put off": {"countdown": 3600},
}.items():
    ids[key] = chain(on("before", f"before {key}"), on("after", key, **options)).delay()
ids["forwarded"] = chain(on("source", "source"), on("target", "forwarded")).delay()
ids["dismissed"] = chain(broken.using(queue="source").prepare(), on("target", "dismissed")).delay()
