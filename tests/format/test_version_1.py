"""Jobs that were stored in format version 1 still run.

version_1.json is all that Redis and the outbox held after a worker was killed, with jobs of every
kind in every state. It stands for users' data, so never change it: a new format gets a new file.
"""

import json
from pathlib import Path

from tests.format import snapshot
from tests.support.sources import program
from tests.support.waiting import wait_until

TASKS = program(__file__, "shop")
STORED = json.loads(Path(__file__).with_name("version_1.json").read_text(encoding="utf-8"))
USUAL = {"meta": "{}", "last": True, "previous": None}
EXPECTED = {
    "plain": {"intact": True},
    "typed": {"intact": True},
    "foreign": USUAL,
    "options": USUAL | {"meta": "{'day': datetime.date(2030, 1, 2)}", "last": False},
    "priority": USUAL,
    "delayed": USUAL,
    "unique": {},
    "debounced": {},
    "admitted": {},
    "in line": {},
    "first": USUAL,
    "second": USUAL | {"previous": "first"},
    "member": USUAL,
    "then": USUAL | {"previous": ["early", "member"]},
    "resumable": {"attempt": 2, "cursor": "datetime.date(2030, 1, 2)", "step": False},
    "held": {},
    "suspect": {},
    "dead": {},
    "unreported": {},
    "alarm for dead": {"type": "ConnectionError"},
    "alarm for unreported": {"type": "ConnectionError"},
    "outbox": USUAL,
    "outbox with a route": USUAL,
}


def restore(client, app):
    snapshot.write(client, STORED["redis"])
    app.run("from django_integration.models import OutboxJob")
    for row in STORED["outbox"]:
        fields = row | {name: row[name].encode() for name in ("body", "route")}
        app.run(f"OutboxJob.objects.create(**{fields})")


def test_stored_jobs_of_every_kind_run_once(project, redis_server):
    app, ids = project(TASKS, "django", LEASE=1), STORED["ids"]
    app.migrate()
    restore(redis_server.client, app)
    app.ledger.open_gate("later")

    app.run(f"job = get_job({ids['finished']!r})")
    assert app.run("job.result(0) == Cat(date(2030, 1, 2)), job.progress()") == [
        True,
        [1, 2, "half"],
    ]
    assert app.run("unique.delay()") == ids["unique"]
    assert [job["error"] for job in app.json("jobs", "dead")] == ["ConnectionError: refused"] * 2
    app.verb("retry", "--all")

    worker = app.worker()
    wait_until(lambda: set(app.ledger.keys("ran")) >= EXPECTED.keys(), "every job to run")
    assert app.run(f"get_job({ids['chain']!r}).result(30)") == "second"
    assert worker.stop() == 0
    assert sorted(app.ledger.keys("ran")) == sorted(EXPECTED)
    assert {event.key: event.data for event in app.ledger.events("ran")} == EXPECTED
    [expired] = app.json("jobs", "dead")
    assert expired["args"] == {"key": "expired"} and expired["error"].startswith("Expired")
