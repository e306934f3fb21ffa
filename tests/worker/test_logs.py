"""What a worker writes, where it goes, and what stays out of it."""

import textwrap

import pytest

from tests.support.waiting import wait_until

TASKS = """
    import logging

    @task
    def chatty(secret: str):
        logging.getLogger("shop").warning("stock is low")

    @task
    def broken(secret: str):
        raise ValueError("out of stock")
"""

LOG_TO_FILE = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"own": {"format": "OWN %(name)s %(message)s"}},
    "handlers": {
        "file": {"class": "logging.FileHandler", "filename": "app.log", "formatter": "own"}
    },
    "root": {"handlers": ["file"], "level": "INFO"},
}


def lines_with(text, part):
    return [line for line in text.splitlines() if part in line]


def test_by_default_each_job_gets_one_line_without_its_arguments(project, front_end):
    app = project(TASKS, front_end)
    good, bad = app.run("[chatty.delay('4111-1111'), broken.delay('4111-1111')]")
    worker = app.burst()
    assert worker.stdout == ""
    [good_line] = lines_with(worker.stderr, good)
    [bad_line] = lines_with(worker.stderr, bad)
    assert "shop.tasks.chatty" in good_line and "shop.tasks.broken" in bad_line
    assert 'raise ValueError("out of stock")' in worker.stderr
    assert len(lines_with(worker.stderr, "stock is low")) == 1
    assert "4111-1111" not in worker.stderr


def test_ready_and_stopped_are_written_at_any_level(project, front_end):
    app = project("", front_end)
    app.run("work.delay('quiet')")
    ready, stopped = app.burst("-l", "error", "-p", "2").stderr.splitlines()
    assert "worker ready" in ready and "worker stopped" in stopped
    assert app.ledger.keys("end") == ["quiet"]


def test_the_apps_own_logging_gets_the_lines(project, front_end):
    config = f"LOGGING = {LOG_TO_FILE!r}\n"
    if front_end != "django":
        config += "import logging.config; logging.config.dictConfig(LOGGING)"
    app = project(TASKS, front_end, config=config)
    job_id = app.run("chatty.delay('secret')")
    worker = app.burst()
    log = (app.directory / "app.log").read_text()
    [line] = lines_with(log, job_id)
    assert line.startswith("OWN redis_tasks")
    assert lines_with(log, "stock is low") == ["OWN shop stock is low"]
    assert job_id not in worker.stderr and "stock is low" not in worker.stderr
    assert len(lines_with(worker.stderr, "worker ready")) == 1
    assert "worker stopped" in worker.stderr.splitlines()[-1]


def test_an_app_that_logs_to_stderr_gets_no_line_twice(project):
    source = textwrap.dedent(TASKS) + "logging.basicConfig(level='INFO', format='OWN %(message)s')"
    app = project(source)
    job_id = app.run("chatty.delay('secret')")
    stderr = app.burst().stderr
    for part in (job_id, "stock is low", "worker ready", "worker stopped"):
        assert len(lines_with(stderr, part)) == 1


@pytest.mark.parametrize(
    ("front_end", "logger", "config"),
    [
        ("django", "logging.getLogger('django.tasks')", "DEBUG = True"),
        ("django", "logging.getLogger('django.tasks')", "DEBUG = False"),
        ("flask", "flask.logging.create_logger(flask.Flask('shop'))", ""),
    ],
)
def test_a_frameworks_own_logger_is_heard_once(project, front_end, logger, config):
    source = f"""
        import logging, flask.logging

        logger = {logger}

        @task
        def chatty():
            logger.warning("stock is low")
    """
    app = project(source, front_end, config=config)
    app.run("chatty.delay()")
    assert len(lines_with(app.burst().stderr, "stock is low")) == 1


@pytest.mark.parametrize(
    "form", ["redis://:{password}@{at}/0", "redis://{at}/0?password={password}"]
)
def test_no_output_holds_the_password(project, start_redis, form):
    server = start_redis(requirepass="hunter2")
    app = project(TASKS, URL=form.format(password="hunter2", at=f"127.0.0.1:{server.port}"))
    worker = app.worker("-l", "debug")
    app.run("broken.delay('secret')")
    wait_until(lambda: app.json("jobs", "dead"))
    outputs = [
        app.verb(*verb).output for verb in (["status"], ["status", "--json"], ["jobs", "dead"])
    ]

    logged = worker.stderr
    server.stop()
    wait_until(lambda: worker.stderr != logged, "the outage to be logged")
    offline = app.verb("status", check=False)
    assert offline.returncode != 0
    outputs.append(offline.output)
    outputs.append(
        app.run("""
            import traceback
            try:
                work.delay("refused")
            except redis_tasks.BrokerUnavailable:
                text = traceback.format_exc()
            text
        """)
    )
    server.start()
    assert worker.stop() == 0
    for output in [*outputs, worker.output]:
        assert output and "hunter2" not in output
