"""The senders' audit excuses only a send that was killed before it returned."""

import pytest

from tests.chaos.senders.audit import Audit
from tests.support.ledger import Event


def event(kind, **data):
    return Event(kind, "key", 0, 0, None, data)


def problems(when, has_row, *events):
    sending = event("sending", when=when, way="one")
    return list(Audit(["key"] * has_row, [sending, *events]).problems())


RAN, ACCEPTED = event("ran", id="a", saw_row=True), event("accepted")


@pytest.mark.parametrize(
    ("when", "has_row", "events"),
    [
        ("in", True, [RAN]),
        ("in", False, []),
        ("after", True, []),
        ("after", True, [RAN]),
        ("after", True, [ACCEPTED, RAN]),
        ("outside", False, []),
        ("outside", False, [RAN]),
        ("outside", False, [ACCEPTED, RAN]),
    ],
)
def test_what_is_allowed(when, has_row, events):
    assert problems(when, has_row, *events) == []


@pytest.mark.parametrize(
    ("when", "has_row", "events", "text"),
    [
        ("in", True, [], "were lost"),
        ("after", True, [ACCEPTED], "were lost"),
        ("outside", False, [ACCEPTED], "were lost"),
        ("in", False, [RAN], "never committed"),
        ("after", False, [RAN], "never committed"),
        ("outside", False, [RAN, RAN], "under the same id"),
        ("in", True, [RAN, event("ran", id="b", saw_row=True)], "under another id"),
        ("in", True, [event("ran", id="a", saw_row=False)], "before their commit"),
        ("in", True, [event("rolled_back", rows=["key"]), RAN], "are in the table"),
        ("in", False, [event("committed", rows=["key"])], "aren't in the table"),
        ("in", False, [event("raised", way="one", error="OSError", message="")], "raised OSError"),
    ],
)
def test_what_is_not(when, has_row, events, text):
    [problem] = problems(when, has_row, *events)
    assert text in problem
