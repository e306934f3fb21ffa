"""Times the subcommands on a queue that holds `case.jobs` ready jobs and as many dead ones."""

import os
import sys
import time
from contextlib import redirect_stdout

from work import case

from redis_tasks import admin
from redis_tasks.cli.standalone import main

NAMED_EVERY = 40  # a command that takes ids gets one job in so many


def milliseconds(*words):
    """Run a subcommand in this process, which leaves out Python's start-up."""
    sys.argv[1:] = words
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        started = time.perf_counter()
        try:
            main()
        except SystemExit as end:
            # `doctor` exits with 1, because no worker is running.
            if end.code and words[0] != "doctor":
                raise
        return (time.perf_counter() - started) * 1000


def time_commands(app):
    ready, dead = (list(admin.jobs(state)) for state in ("ready", "dead"))
    for number, job in enumerate(ready[::10]):
        admin.add_schedule(f"report-{number}", app.job, "@daily", args=job.args)
    placeholders = {
        "ID": [ready[len(ready) // 2].id],
        "UUID": [str(ready[-1].args["data"]["id"])],
        "READY_IDS": [job.id for job in ready[::NAMED_EVERY]],
        "DEAD_IDS": [job.id for job in dead[::NAMED_EVERY]],
        "OTHER_DEAD_IDS": [job.id for job in dead[1::NAMED_EVERY]],
    }
    for warm_up in (["metrics"], ["purge", "unused"]):  # these import modules on first use
        milliseconds(*warm_up)
    return {
        line: milliseconds(*(it for word in line.split() for it in placeholders.get(word, [word])))
        for line in case.commands
    }
