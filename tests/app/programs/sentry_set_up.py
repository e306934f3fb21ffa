import logging
import os
from contextlib import contextmanager


def set_up_sentry(logs=True, pii=False, **options):
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    if logs:
        options["integrations"] = [LoggingIntegration(event_level=logging.ERROR)]
    if pii and sentry_sdk.VERSION.startswith("2."):
        options["send_default_pii"] = True
    sentry_sdk.init(dsn=os.environ["TEST_DSN"], **options)
    if pii and not sentry_sdk.VERSION.startswith("2."):
        sentry_sdk.get_client().options["send_default_pii"] = True
    sentry_sdk.set_tag("region", "eu")
    sentry_sdk.add_breadcrumb(category="shop", message="start-up")


class SetUpOnStart:
    def on_start(self):
        set_up_sentry()


@contextmanager
def view():
    """Yield the ids of a new trace and of its first span."""
    import sentry_sdk

    streams = sentry_sdk.get_client().options.get("trace_lifecycle") == "stream"
    start = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)
    with sentry_sdk.isolation_scope() as scope:
        scope.set_new_propagation_context()
        with (sentry_sdk.traces.start_span if streams else start)(name="view"):
            yield sentry_sdk.get_traceparent().split("-")[:2]
