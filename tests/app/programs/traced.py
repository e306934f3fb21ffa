import json

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from shop.tasks import work

from redis_tasks import Snooze, task
from tests.support import ledger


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
