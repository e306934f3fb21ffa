"""Prints a snapshot of what the first release stores. Its output is version_1_more.json.

Run it with Django 6.1 or later: `python -m tests.format.write_version_1_more`.
"""

import json
import signal
import tempfile
from pathlib import Path

from tests.format import released, snapshot
from tests.format.second_shop import NATIVE_CONFIG, NATIVE_TASKS, TASKS
from tests.support.processes import Processes
from tests.support.project import Project
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

SERVED = """
    from django.db import transaction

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
"""
UNSERVED = """
    ids["native waiting"] = native.using(priority=5).enqueue("waiting", second=2)
    ids["watched"] = on("news", "watched").delay()
    try:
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
        "in time": {"expires": 3600}, "too late": {"expires": 0.2}, "put off": {"countdown": 3600}
    }.items():
        ids[key] = chain(on("before", f"before {key}"), on("after", key, **options)).delay()
    ids["forwarded"] = chain(on("source", "source"), on("target", "forwarded")).delay()
    ids["dismissed"] = chain(
        broken.using(queue="source").prepare(), on("target", "dismissed")
    ).delay()
"""
HALF_SENT = """
    try:
        chain(on("refusing", "unsent"), on("halves", "half sent")).delay()
    except redis_tasks.BrokerUnavailable:
        pass
"""


def fill(app, server):
    client = server.client
    app.migrate()
    app.run("admin.pause('paused')")
    worker = app.worker("-Q", "farewells,once,alarms,limits,debounce,ticks,paused,native,news")
    app.run(SERVED)
    app.ledger.wait_for("ran", "alarm")
    for key in ("{rt:limits}:gates:due", "{rt:debounce}:scheduled", "{rt:paused}:unique"):
        wait_until(lambda key=key: client.exists(key), key)
    assert worker.stop() == 0

    app.run(UNSERVED)
    with snapshot.refusing(client, "{rt:refusing}:ready"):
        app.run(HALF_SENT)
    with snapshot.refusing(client, "{rt:target}:blocked"):
        worker = app.worker("-Q", "source", "--grace", "1")
        wait_until(lambda: client.exists("{rt:source}:dead", "{rt:source}:outgoing") == 2)
        worker.stop()
    app.run("admin.delete(all=True, queue='source')")

    wait_until(lambda: not server.blocked_clients(), "the workers' connections to close")
    worker = app.worker("-Q", "inbox", "-p", "1")
    wait_until(lambda: client.exists("{rt:inbox}:workers") and server.blocked_clients())
    worker.signal_all(signal.SIGSTOP)
    app.run("ids['landed'] = on('inbox', 'landed').delay()")
    assert client.keys("{rt:inbox}:inbox:*")
    worker.kill()
    [half_sent] = client.zrange("{rt:halves}:unconfirmed", 0, -1)
    return {"ids": app.run("ids") | {"half sent": half_sent.decode()}, **snapshot.take(client)}


def main():
    with tempfile.TemporaryDirectory() as name, Processes(Path(name, "processes")) as processes:
        server, code = RedisServer(processes).start(), released.extract(Path(name, "code"))
        source, options = TASKS + NATIVE_TASKS, {"config": NATIVE_CONFIG, "URL": server.url}
        app = released.running_on(
            code, Project(Path(name, "shop"), processes, source, "django", **options)
        )
        assert Path(app.run("redis_tasks.__file__")).is_relative_to(code)
        print(json.dumps(fill(app, server), indent=1).replace(name, "/srv"))


if __name__ == "__main__":
    main()
