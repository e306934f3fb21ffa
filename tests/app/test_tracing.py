"""OpenTelemetry and Sentry, with their real SDKs. Both export to the ledger and nowhere else."""

TRACED = """
    import json
    from opentelemetry import baggage, context, trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class ToLedger(SpanExporter):
        def export(self, spans):
            for span in spans:
                ledger.record("span", span.name, span=json.loads(span.to_json()))

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ToLedger(), schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("shop")

    @task(queue="mail")
    async def greet(password: str):
        with tracer.start_as_current_span("inside", attributes=dict(baggage.get_all())):
            pass

    @task(queue="slow", timeout=0.1)
    def overdue():
        work("overdue", 60)

    @task(queue="later")
    def snooze():
        raise Snooze(600)
"""


def test_a_trace_goes_on_in_the_job(project):
    app = project(TRACED, MIDDLEWARE=["redis_tasks.tracing.OpenTelemetry"])
    job_id = app.run("""
        overdue.delay(), snooze.delay()
        context.attach(baggage.set_baggage("tenant", "acme"))
        with tracer.start_as_current_span("view"):
            job = greet.using(meta={"baggage": 5}).delay("s3cret")
        provider.force_flush()
        job
    """)
    app.burst()  # its spans are exported only as its process exits
    spans = {event.key: event.data["span"] for event in app.ledger.events("span")}
    line = view, create, process, inside = [
        spans[name] for name in ("view", "create mail", "process mail", "inside")
    ]
    assert [span["parent_id"] for span in line[1:]] == [s["context"]["span_id"] for s in line[:-1]]
    assert inside["context"]["trace_id"] == view["context"]["trace_id"]
    assert inside["attributes"] == {"tenant": "acme"}
    assert (create["kind"], process["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    assert process["links"][0]["context"]["span_id"] == create["context"]["span_id"]
    assert process["attributes"] == {
        "messaging.system": "redis_tasks",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "mail",
        "messaging.message.id": job_id,
        "redis_tasks.task": "shop.tasks.greet",
        "redis_tasks.attempt": 1,
    }
    assert "s3cret" not in str(spans)
    assert spans["process slow"]["status"]["status_code"] == "ERROR"
    assert spans["process slow"]["attributes"]["error.type"] == "JobTimeout"
    assert spans["process later"]["status"]["status_code"] == "UNSET"


SENTRY = """
    import logging
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport

    class ToLedger(Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                [error] = event["exception"]["values"]
                frames = [frame["function"] for frame in error["stacktrace"]["frames"]]
                ledger.record("sentry", error["type"], extra=event["extra"], frames=frames)

    sentry_sdk.init(
        dsn="http://key@sentry.invalid/1",
        transport=ToLedger,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )

    @task(retries=1, backoff=0.01)
    def charge():
        raise ValueError("card declined")
"""


def test_a_failure_reaches_sentry_once_with_its_job_and_task(project):
    app = project(SENTRY)
    worker = app.worker()
    job_id = app.run("charge.delay()")
    app.ledger.wait_for("sentry")
    assert worker.stop() == 0
    [event] = app.ledger.events("sentry")
    assert (event.key, event.data["frames"][-1]) == ("ValueError", "charge")
    expected = {"job_id": job_id, "task": "shop.tasks.charge", "queue": "default"}
    assert expected.items() <= event.data["extra"].items()
