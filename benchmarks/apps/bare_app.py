"""`python bare_app.py THREADS` calls the job's function in a loop, with no queue.

Each thread keeps its database connection and its app context, and nothing is reset between calls.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import work
from work import case


def send_each(calls):
    """Send nothing, since the loop makes up its own arguments."""


def loop(numbers):
    work.set_up_framework()
    if case.feature == "batch":
        for batch in work.batches(numbers, work.BATCH_SIZE):
            work.run_batch(batch)
    else:
        for number in numbers:
            work.run(number)


if __name__ == "__main__":
    threads, numbers = int(sys.argv[1]), iter(range(case.jobs))
    work.set_up_framework()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(loop, [numbers] * threads))
    signal.pause()  # the harness reads a worker's memory before it stops it
