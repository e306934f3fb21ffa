"""Today's code honours what the features of format version 2 have stored.

version_2.json is a snapshot after `send_everything()` in programs/third_shop.py. Once version 2 is
released it stands for users' data, so never change it then.
"""

import json
from pathlib import Path

from redis_tasks import admin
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


def test_detached_arguments_and_the_history_are_read(project, redis):
    large, ended = (f"default.{digit * 20}" for digit in "ab")
    redis.set(f"{{rt:default}}:args:{large}", '{"key":"large"}')
    redis.sadd("{rt:default}:args", large)
    stub = f'{{"task":"shop.tasks.work","id":"{large}","v":2,"at":1,"detached":15}}'
    redis.lpush("{rt:default}:ready", stub)
    event = '{"kind":"crashed","at":1,"worker":"web:1","detail":"its process went silent"}'
    job = f'{{"task":"shop.old","args":{{"n":1}},"id":"{ended}","past":{{"events":[{event}]}}}}'
    ending = '{"state":"cancelled","progress":"[1,2,\\"rows\\"]","shortened":true}'
    entry = f'{{"worker":"web:2","jobs":[{job}],"microseconds":[500],"endings":{{"0":{ending}}}}}'
    redis.xadd("{rt:default}:history", {1: entry})
    (app := project()).burst()
    assert app.ledger.keys("end") == ["large"] and not redis.keys("*:args*")
    found = admin.job(ended)
    assert (found.args, found.progress, found.shortened) == ({"n": 1}, (1, 2, "rows"), True)
    assert [(it.kind, it.worker) for it in found.story] == [
        ("crashed", "web:1"),
        ("cancelled", "web:2"),
    ]
