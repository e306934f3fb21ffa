"""Sentry's real SDK, which sends to the test's own server. `.ci/matrix` repeats this on SDK 2."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sentry_sdk import VERSION
from sentry_sdk.consts import DEFAULT_OPTIONS
from sentry_sdk.envelope import Envelope

from tests.support.ports import HOST
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

TASKS, SET_UP = program(__file__, "sentry"), program(__file__, "sentry_set_up")
CARD, READY = "4242s3cret", "{rt:default}:ready"


class Sentry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.items = []
        self.answering = threading.Event()
        self.answering.set()

    def of_type(self, kind):
        return [json.loads(item.get_bytes()) for item in self.items if item.type == kind]

    @property
    def events(self):
        return self.of_type("event")

    def has_seen(self, text):
        return any(text.encode() in item.get_bytes() for item in self.items)

    def spans(self):
        """Return the name, trace, parent and status of each top-level span, on either SDK."""
        spans = [span for batch in self.of_type("span") for span in batch["items"]]
        spans = [span for span in spans if span["is_segment"]]
        for each in self.of_type("transaction"):
            spans.append(each["contexts"]["trace"] | {"name": each["transaction"]})
        return [
            (span["name"], span["trace_id"], span.get("parent_span_id"), span.get("status") == "ok")
            for span in spans
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "br":  # the SDK prefers it, if it is installed
            body = pytest.importorskip("brotli").decompress(body)
        elif self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.items += Envelope.deserialize(body).items
        if self.server.answering.is_set():
            self.send_response(200)
            self.end_headers()
        self.server.answering.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def sentry():
    with Sentry() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def shop(project, sentry):
    def make(front_end="plain", start="set_up_sentry()", tasks=TASKS, **settings):
        app = project(tasks, front_end, config=combine(SET_UP, start), **settings)
        app.env["TEST_DSN"] = f"http://key@{HOST}:{sentry.server_port}/1"
        app.env["no_proxy"] = HOST
        return app

    return make


def send_in_view(app, source):
    """Return the ids of the view's trace and span."""
    return app.run(f"import config\nwith config.view() as ids:\n    {source}\nids")


def burst_through_restarts(app, *flags):
    """Wait for one process at a time, since each takes seconds to load the SDK's integrations."""
    worker = app.worker("--burst", *flags, wait=False)
    for crashes in range(1, 4):
        wait_until(lambda n=crashes: worker.stderr.count("run again") >= n or not worker.running)
    assert worker.wait() == 0


def error_of(event):
    error = event["exception"]["values"][-1]
    assert (error["mechanism"]["type"], error["mechanism"]["handled"]) == ("redis_tasks", False)
    return error


def variables(event):
    return {each["function"]: each.get("vars") for each in error_of(event)["stacktrace"]["frames"]}


def marks(event):
    """Return the jobs that have left a tag, a user and a breadcrumb on the event."""
    crumbs = [c["message"] for c in event["breadcrumbs"]["values"] if c.get("category") == "shop"]
    return [key for key, value in event["tags"].items() if value == "yes"], event["user"], crumbs


@pytest.mark.parametrize("logs", [False, True])
def test_a_dead_job_is_one_event_with_its_scope(shop, sentry, front_end, logs):
    app = shop(front_end, f"set_up_sentry(logs={logs})")
    trace, _ = send_in_view(app, f"job = charge.delay('ann', {CARD!r}, 7)")
    worker = app.worker()
    wait_until(lambda: sentry.events)
    assert worker.stop() == 0
    [event] = sentry.events
    assert error_of(event)["type"] == "ValueError"
    assert event["transaction"] == "shop.tasks.charge"
    assert marks(event) == (["ann"], {"id": "ann"}, ["ann"])
    assert (event["tags"]["region"], event["tags"]["job.id"]) == ("eu", app.run("job"))
    assert event["contexts"]["job"]["attempt"] == 2
    assert event["contexts"]["trace"]["trace_id"] == trace
    assert CARD not in str(event)
    assert variables(event) == {
        "charge": dict.fromkeys(["who", "card", "pin"], "[Filtered]"),
        "decline": {"number": "[Filtered]", "reason": "'card declined'"},
    }


def test_arguments_are_sent_under_send_default_pii(shop, sentry):
    app = shop(start="set_up_sentry(pii=True)")
    app.run(f"charge.using(retries=0).delay('ann', {CARD!r})")
    app.burst()
    [event] = sentry.events
    assert event["contexts"]["job"]["args"] == {"who": "ann", "card": CARD}
    assert variables(event)["charge"]["card"] == repr(CARD)


def test_a_jobs_own_events_have_its_scope_and_no_arguments(shop, sentry):
    app = shop(start="set_up_sentry(attach_stacktrace=True, traces_sample_rate=1.0)")
    app.run(f"complain.delay({CARD!r})")
    app.burst()
    assert len(sentry.events) == 2
    for event in sentry.events:
        assert (event["transaction"], event["tags"]["region"]) == ("shop.tasks.complain", "eu")
        frames = event["threads"]["values"][0]["stacktrace"]["frames"]
        assert [f["vars"] for f in frames if f["function"] == "complain"] == [
            {"card": "[Filtered]"}
        ]
    assert not sentry.has_seen(CARD)


@pytest.mark.parametrize(
    ("task", "threads", "at_once"), [("meet", 2, 2), ("meet", 1, 1), ("ameet", 1, 4)]
)
def test_jobs_share_no_scope(shop, sentry, task, threads, at_once):
    app, names = shop(), ["ann", "bob", "cat", "dan"]
    app.run(f"[{task}.delay(name) for name in {names}]")
    worker = app.worker("-p", "1", "-t", str(threads))
    app.ledger.wait_for("met", count=at_once)
    app.ledger.open_gate("go")
    app.wait_for_counts(dead=4)
    assert worker.stop() == 0
    found = sorted(map(marks, sentry.events), key=str)
    assert found == [([name], {"id": name}, [name]) for name in names]


def test_two_jobs_that_raise_one_object_are_two_events(shop, sentry):
    app = shop()
    app.ledger.open_gate("go")
    app.run("meet.delay('same1'), meet.delay('same2')")
    app.burst("-p", "1", "-t", "1")
    assert [event["user"]["id"] for event in sentry.events] == ["same1", "same2"]


def test_a_job_that_is_not_dead_is_no_event(shop, sentry):
    app = shop()
    app.run("expected.delay(), hesitate.delay(), work.delay('kept', gate='never')")
    app.run("job = work.delay('cancelled', gate='never')")
    worker = app.worker("--grace", "0")
    app.ledger.wait_for("start", count=2)
    app.run("job.cancel(), slow.delay()")
    app.ledger.wait_for("abort", "cancelled")
    app.ledger.wait_for("hesitated", count=2)
    wait_until(lambda: sentry.events)
    assert worker.stop() == 0
    [event] = sentry.events
    assert event["fingerprint"] == ["redis_tasks", "JobTimeout", "shop.tasks.slow"]
    assert app.ledger.count("abort", "kept") == 1


@pytest.mark.parametrize(
    ("task", "options", "error"),
    [("crash", "", "Crash"), ("stuck", "", "JobTimeout"), ("complain", "expires=0.001", "Expired")],
)
def test_a_job_that_dies_without_raising_is_one_event(shop, sentry, task, options, error):
    app = shop()
    trace, _ = send_in_view(app, f"{task}.using({options}).delay({CARD!r})")
    burst_through_restarts(app, "-p", "1", "-t", "1")
    [event] = sentry.events
    assert (error_of(event)["type"], event["transaction"]) == (error, f"shop.tasks.{task}")
    assert (event["contexts"]["trace"]["trace_id"], event["tags"]["region"]) == (trace, "eu")
    assert CARD not in str(event)


def test_malformed_jobs_are_reported_too(shop, sentry, redis_server):
    app = shop()
    odd = {"task": "shop.tasks.gone", "args": [CARD], "carried": {"trace": {"sentry-trace": 5}}}
    redis_server.client.lpush(READY, f"not JSON {CARD}", json.dumps(odd))
    app.burst()
    found = {(error_of(event)["type"], event["transaction"]) for event in sentry.events}
    assert found == {("Unreadable", "(no task)"), ("UnknownTask", "shop.tasks.gone")}
    assert len(sentry.events) == 2 and CARD not in str(sentry.events)


@pytest.mark.parametrize("options", ["", "trace_lifecycle='stream'"])
def test_the_trace_goes_on_to_all_that_follows(shop, sentry, options):
    if options and not (VERSION.startswith("2.") and "trace_lifecycle" in DEFAULT_OPTIONS):
        pytest.skip("only late releases of SDK 2 have this option")
    app = shop(start=f"set_up_sentry(traces_sample_rate=1.0, {options})")
    chain = "redis_tasks.chain(note.prepare(), note.prepare()).delay()"
    trace, view = send_in_view(app, f"delegate.delay({CARD!r}), {chain}")
    app.burst("-Q", "default")
    assert [event.data["id"] for event in app.ledger.events("trace")] == [trace] * 4
    spans = [span for span in sentry.spans() if span[0] != "view"]
    assert sorted((name, ok, parent == view) for name, _, parent, ok in spans) == [
        ("shop.tasks.alarm", True, True),
        ("shop.tasks.delegate", False, True),
        ("shop.tasks.note", True, False),  # `delegate` sent this one
        ("shop.tasks.note", True, True),
        ("shop.tasks.note", True, True),
    ]
    assert {span[1] for span in spans} == {trace}
    [event] = sentry.events
    assert event["contexts"]["trace"]["trace_id"] == trace
    assert not sentry.has_seen(CARD)


def test_sentry_may_be_set_up_after_the_first_send_or_in_on_start(shop, sentry, redis_server):
    tasks = "@task\ndef fail():\n    raise ValueError"
    app = shop(start="", tasks=tasks, MIDDLEWARE=["config.SetUpOnStart"])
    assert app.run("fail.delay(), fail.delay()\n'sentry_sdk' in sys.modules") is False
    app.run("import sentry_sdk\nfail.delay()\nimport config\nconfig.set_up_sentry()")
    trace, _ = send_in_view(app, "fail.delay()")
    traced, *others = map(json.loads, redis_server.client.lrange(READY, 0, -1))
    assert (traced["v"], "meta" in traced, list(traced["carried"])) == (1, False, ["trace"])
    assert not any("carried" in job for job in others)
    app.burst("-p", "1", "-t", "1")
    traces = [event["contexts"]["trace"]["trace_id"] for event in sentry.events]
    assert (len(set(traces)), traces[-1]) == (4, trace)
    assert {event["tags"]["region"] for event in sentry.events} == {"eu"}


def test_a_worker_does_not_import_the_sdk(project):
    app = project("@task\ndef look():\n    ledger.record('saw', 'sentry_sdk' in sys.modules)")
    app.run("look.delay()")
    app.burst()
    assert app.ledger.keys("saw") == [False]


SLOW_TRANSPORT = """
    import time
    from sentry_sdk.transport import HttpTransport

    class Slow(HttpTransport):
        def _send_request(self, *args, **kwargs):
            time.sleep(0.5)
            super()._send_request(*args, **kwargs)
"""


@pytest.mark.parametrize("defaults", [True, False])
def test_each_process_flushes_before_it_exits(shop, sentry, defaults):
    start = f"set_up_sentry(default_integrations={defaults}, transport=Slow, shutdown_timeout=20)"
    app = shop(start=combine(SLOW_TRANSPORT, start))
    app.run("[charge.using(retries=0).delay(name) for name in 'ab']")
    app.burst("-p", "1", "-t", "1", "--max-jobs", "1")
    assert len(sentry.events) == 2
    app.run("crash.delay('')")
    burst_through_restarts(app, "-p", "1")
    assert [error_of(event)["type"] for event in sentry.events[2:]] == ["Crash"]


def test_a_silent_sentry_does_not_keep_a_worker_from_exiting(shop, sentry):
    app = shop(start="set_up_sentry(default_integrations=False, shutdown_timeout=0.5)")
    sentry.answering.clear()
    app.run("charge.using(retries=0).delay('ann')")
    assert app.worker("--burst", wait=False).wait(timeout=20) == 0  # the SDK's own limit is 30 s
    assert len(sentry.events) == 1


@pytest.mark.parametrize("broken", ["continue_trace", "get_traceparent", "capture_event"])
def test_a_failing_sdk_changes_no_outcome(shop, broken):
    start = f"""
        import sentry_sdk
        set_up_sentry()
        for module in (sentry_sdk, getattr(sentry_sdk, "traces", sentry_sdk)):
            module.{broken} = lambda *_, **__: 1 / 0
    """
    app = shop(start=start)
    app.run("charge.using(retries=0).delay('ann'), work.delay('fine')")
    worker = app.burst()
    assert (app.ledger.keys("end"), app.counts()["dead"]) == (["fine"], 1)
    assert "kept as dead: ValueError: card declined" in worker.output


@pytest.mark.parametrize("call", ["charge.delay('ann')", "ameet.delay('ann')"])
def test_an_eager_job_leaves_the_report_and_the_scope_to_its_caller(shop, sentry, call):
    app = shop(start="set_up_sentry(traces_sample_rate=1.0)", EAGER=True)
    app.ledger.open_gate("go")
    app.run(f"""
        import config
        with config.view():
            try:
                {call}
            except ValueError:
                sentry_sdk.capture_exception()
        sentry_sdk.flush(20)
    """)
    [event] = sentry.events
    assert (event["transaction"], event["tags"], event.get("user")) == (
        "view",
        {"region": "eu"},
        None,
    )
    assert event["exception"]["values"][-1]["mechanism"]["type"] == "generic"
    assert "view" in [span[0] for span in sentry.spans()]
