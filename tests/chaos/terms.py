"""What the app and the audit agree on. Apart, since importing tasks.py registers its tasks."""

QUEUES = ("default", "other")
CONCURRENCY = 3
RATE, WINDOW = 20, 1
TICK = 1
TIMEOUT = 5  # longer than a healthy job and the longest freeze together

# A job writes to the ledger a moment after its worker has counted it as started.
CLERICAL_DELAY = 0.25
DEBOUNCE = 0.3  # longer, so that two runs reach the ledger in the order in which they started

# The kinds of load, as load.py names them. The jobs beside a disruptive one may have to run again.
ORDINARY = (
    *("bulk", "single", "large", "asynchronous", "delayed", "prioritized", "retried", "resumable"),
    *("tracked", "failing", "cancelled", "unique", "debounced", "crowded", "metered"),
    *("chained", "grouped", "nested", "large_results"),
    *("fair", "idempotent", "notified", "batched", "tolerant"),
)
DISRUPTIVE = ("holding_the_gil", "blocking_the_loop")
GUILTY = ("hanging", *DISRUPTIVE)


def describe(results):
    """Shorten the result of a step, or a list of them, for the ledger."""
    if isinstance(results, list):
        return [describe(result) for result in results]
    return results and f"{results.rstrip()} of {len(results)}"
