"""Breaks the protocol in the soak's own processes. The product has no such switch."""

import itertools

from redis_tasks.broker.connection.replicas import Replicas
from redis_tasks.broker.producer import Producer
from redis_tasks.errors import BrokerUnavailable, Requeue
from redis_tasks.execution import admission, classify, transitions
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Kind
from redis_tasks.tasks import limits, results
from redis_tasks.tasks.enqueue import SendPlan
from redis_tasks.worker.child import fetcher


def drop_orphans():
    """The sweep throws away what a dead worker held. Jobs are lost."""
    classify.after_crash = lambda *arguments: PLAIN_SUCCESS


def drop_acknowledgements():
    """One finished job in ten goes back to the queue, and is repeated."""
    turns = itertools.cycle([False] * 9 + [True])

    def sometimes(attempts):
        for attempt in attempts:
            if (
                attempt.outcome.kind is Kind.SUCCEEDED
                and next(turns)
                and not attempt.history.started
            ):
                attempt.outcome = classify.after_error(attempt, Requeue())
        transitions.settle(attempts)

    fetcher.settle = sometimes


def give_up_at_once():
    """One crash makes a job dead, though it is healthy."""
    classify.after_crash = lambda *arguments: classify.dead("Crash", "sabotage")


def blame_neighbours():
    """A job that was cut short beside a guilty one is dead of its timeout."""
    to_settlement = transitions.to_settlement

    def blame(attempt, outcome):
        if outcome.kind is Kind.REQUEUED and attempt.may_have_started:
            outcome = classify.dead("JobTimeout", "sabotage")
        return to_settlement(attempt, outcome)

    transitions.to_settlement = blame


def widen_limits():
    """Each limiter admits one job more at a time than it should, and twice its rate."""
    limiter = limits.Limiter

    def wider(name, most, rate, window):
        return limiter(name, most and most + 1, rate and rate * 2, window)

    limits.Limiter = wider


def keep_first_arguments():
    """A debounced call merges into the job that waits, and doesn't replace its arguments."""
    routed = SendPlan.build_routed

    def merging(*arguments, **options):
        return routed(*arguments, **options).rerouted(replace=False)

    SendPlan.build_routed = merging


def run_superseded_calls():
    """A debounced job is retried with its old arguments, though a newer call has started."""
    admission.apply_start_reply = lambda attempts, reply: attempts


def cut_results():
    """A step passes on only the start of a large result."""
    write = results.write_result
    results.write_result = lambda value, *arguments, **options: write(
        value[:100_000] if isinstance(value, str) else value, *arguments, **options
    )


def trust_the_primary():
    """A send doesn't wait for a replica, so a failover loses jobs."""
    Replicas.confirm = lambda *arguments: None


def doubt_sends():
    """Two sends in three of a job that awaits approval end in doubt. Redis has one of the two."""
    send, turns = Producer.send, itertools.cycle(["accepted", "stored", "not stored"])

    def sometimes(producer, jobs):
        turn = next(turns) if b"tasks.approved" in jobs[0].body else "accepted"
        if turn == "accepted":
            return send(producer, jobs)
        if turn == "stored":
            send(producer, jobs)
        error = BrokerUnavailable("The job may have been sent.")
        error.unsent = jobs
        raise error

    Producer.send = sometimes


SABOTAGES = {
    each.__name__: each
    for each in (
        *(drop_orphans, drop_acknowledgements, give_up_at_once, blame_neighbours, widen_limits),
        *(keep_first_arguments, run_superseded_calls, cut_results, trust_the_primary),
        doubt_sends,
    )
}


def apply(name):
    if name:
        SABOTAGES[name]()
