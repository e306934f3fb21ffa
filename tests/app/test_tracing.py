"""OpenTelemetry, with its real SDK, which exports to the ledger and nowhere else."""

from tests.support.sources import program

TRACED = program(__file__, "traced")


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
