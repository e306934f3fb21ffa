from django.db import connection
from django.utils import timezone, translation

from redis_tasks import task
from tests.support import ledger


@task
def untidy(fail: bool):
    ledger.record(
        "found",
        connected=connection.connection is not None,
        queries=len(connection.queries),
        language=translation.get_language(),
        zone=timezone.get_current_timezone_name(),
    )
    connection.cursor().execute("SELECT 1")
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    if fail:
        raise ValueError
