import logging

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from redis_tasks import task
from tests.support import ledger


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
