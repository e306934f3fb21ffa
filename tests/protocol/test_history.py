"""The short form in which the history keeps a large job."""

import json

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from redis_tasks.protocol.history import MAX_BODY, shorten
from redis_tasks.protocol.message import JobMessage, encode

patient = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
pieces = st.text('xé😀"\\\n\x01', min_size=1, max_size=9)
texts = st.builds(lambda piece, times: piece * times, pieces, st.sampled_from([1, 1500, 5000]))
values = st.one_of(texts, st.integers(0, 99), st.lists(texts, max_size=3))


@patient
@given(st.dictionaries(st.sampled_from("abcde"), values))
@example({"a": "\n" * 5000, "b": "\x01x" * 1500, "c": "\\" * 3000})
def test_detached_arguments_are_cut_like_those_in_the_job(arguments):
    encoded = encode(arguments)
    job, endings, expected = JobMessage("task", Raw(encoded)), {}, {}
    assert shorten(job, 0, endings, encoded) == shorten(job, 0, expected)
    assert endings == expected


def short_args(**arguments):
    return json.loads(shorten(JobMessage("task", Raw(encode(arguments))), 0, {}))["args"]


@patient
@given(pieces)
def test_a_text_that_is_cut_begins_as_it_did(piece):
    kept = short_args(text=piece * 3000)["text"]
    assert len(kept) > 300 and (piece * 3000).startswith(kept.removesuffix("…"))


def test_a_large_object_keeps_its_small_fields():
    upload = {"body": "x" * 9000, "file": {"$bytes": "A" * 9000}, "order": {"id": 4711}}
    kept = short_args(upload=upload)["upload"]
    assert kept["order"] == {"id": 4711}
    assert kept["body"].endswith("x…") and kept["file"].endswith("A…")


def test_nested_objects_are_no_way_around_the_limit():
    wide = "x" * 200
    for _ in range(3):
        wide = dict.fromkeys("abcdefghijklmnopqrst", wide)
    assert len(encode(short_args(wide=wide))) < 3 * MAX_BODY
