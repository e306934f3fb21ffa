"""Prints a snapshot of what the first release stores. Its output is version_1_more.json.

Run it with Django 6.1 or later: `python -m tests.format.write_version_1_more`.
"""

import json
import tempfile
from pathlib import Path

from tests.format import released, snapshot
from tests.format.second_shop import NATIVE_CONFIG, NATIVE_TASKS, TASKS
from tests.support.processes import Processes
from tests.support.project import Project
from tests.support.redis_server import RedisServer
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

SERVED = program(__file__, "send_served")
UNSERVED = program(__file__, "send_unserved")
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
    worker.freeze()
    app.run("ids['landed'] = on('inbox', 'landed').delay()")
    assert client.keys("{rt:inbox}:inbox:*")
    worker.kill()
    [half_sent] = client.zrange("{rt:halves}:unconfirmed", 0, -1)
    return {"ids": app.run("ids") | {"half sent": half_sent.decode()}, **snapshot.take(client)}


def main():
    with tempfile.TemporaryDirectory() as name, Processes(Path(name, "processes")) as processes:
        server, code = RedisServer(processes).start(), released.extract(Path(name, "code"))
        source, options = combine(TASKS, NATIVE_TASKS), {"config": NATIVE_CONFIG, "URL": server.url}
        app = released.running_on(
            code, Project(Path(name, "shop"), processes, source, "django", **options)
        )
        assert Path(app.run("redis_tasks.__file__")).is_relative_to(code)
        print(json.dumps(fill(app, server), indent=1).replace(name, "/srv"))


if __name__ == "__main__":
    main()
