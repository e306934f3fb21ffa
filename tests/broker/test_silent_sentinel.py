"""A sender can't tell a dead replica from a promoted one while the leading Sentinel is silent."""

from tests.support.ports import HOST
from tests.support.sentinel import SentinelGroup
from tests.support.waiting import wait_until

_SOURCE = """
    def keep_sending():
        accepted, number = [], 0
        while not ledger.gate_is_open("enough"):
            number += 1
            try:
                accepted.append(work.delay(number).id)
                ledger.record("accepted")
            except redis_tasks.BrokerUnavailable:
                pass
            time.sleep(0.005)
        return accepted
"""


def test_a_forced_failover_loses_no_job_while_its_sentinel_is_silent(
    project, start_redis, start_relay
):
    group = SentinelGroup(start_redis, replicas=1, sentinels=3)
    [successor], leader = group.replicas, group.sentinels[-1]
    relay = start_relay(leader.port)
    app = project(_SOURCE, URL=group.url.replace(f"{HOST}:{leader.port}", f"{HOST}:{relay.port}"))
    relay.silence(new=True)
    sender = app.shell()
    sender.begin("keep_sending()")
    app.ledger.wait_for("accepted")
    group.force_failover()
    group.wait_for_primary(successor)
    before = successor.client.llen("{rt:default}:ready")
    wait_until(lambda: successor.client.llen("{rt:default}:ready") > before, "the sender to move")
    app.ledger.open_gate("enough")
    accepted, stored = (
        sender.result(),
        b"".join(successor.client.lrange("{rt:default}:ready", 0, -1)),
    )
    assert [job_id for job_id in accepted if job_id.encode() not in stored] == []
