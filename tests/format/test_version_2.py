"""Today's code honours what the features of format version 2 have stored.

version_2.json is a snapshot after `send_everything()` in programs/third_shop.py. Once version 2 is
released it stands for users' data, so never change it then.
"""

import json
from pathlib import Path

from tests.format import snapshot
from tests.support.job_control import assert_nothing_left
from tests.support.sources import program

STORED = json.loads(Path(__file__).with_name("version_2.json").read_text(encoding="utf-8"))


def test_each_kind_of_job_goes_on_where_it_was(project, redis_server):
    app, ids = project(program(__file__, "third_shop")), STORED["ids"]
    snapshot.restore(redis_server.client, STORED, snapshot.HOUR)
    app.ledger.open_gate("later")
    assert app.run("plain.using(idempotency_key='k').delay('again').id") == ids["keyed"]
    for name in ("waits None", "waits 86400"):
        app.run(f"redis_tasks.get_job({ids[name]!r}).notify('go', 'woken')")
    assert app.run("admin.retry(all=True, task='ordered')") == 1
    app.burst()
    done = app.ledger.keys("done")
    twice = ["shared", "fair", "woken"] * 2
    once = ["keyed", "item+item", "dies", "next", "early", "member", "ValueError member", "added"]
    assert sorted(done) == sorted(twice + once) and done.index("dies") < done.index("next")
    app.run("admin.delete(all=True); [admin.remove_schedule(s.name) for s in admin.schedules()]")
    assert_nothing_left(redis_server)
