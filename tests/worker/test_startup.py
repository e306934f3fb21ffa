"""A worker that can't work says why in one line, and exits."""

import pytest

from tests.support.ports import HOST


def refusal(app, *flags):
    """Return all that a worker prints as it refuses to start."""
    worker = app.worker(*flags, wait=False)
    assert worker.wait() > 0
    assert "worker ready" not in worker.output
    return worker.output


def one_line_refusal(app):
    lines = refusal(app).strip().splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def test_an_unknown_setting_suggests_the_nearest(project, front_end):
    line = one_line_refusal(project("", front_end, LEESE=5)).upper()
    assert "LEESE" in line and "LEASE" in line


def test_a_bad_value_names_its_setting(project, front_end):
    assert "LEASE" in one_line_refusal(project("", front_end, LEASE="soon")).upper()


@pytest.mark.parametrize("url", [f"http://:hunter2@{HOST}:1", f"redis://:hunter2@{HOST}:port/0"])
def test_a_bad_url_is_named_without_its_password(project, front_end, url):
    line = one_line_refusal(project("", front_end, URL=url))
    assert "URL" in line.upper()
    assert "hunter2" not in line


@pytest.mark.parametrize("credentials", [":hunter2@", ""], ids=["wrong", "missing"])
def test_a_bad_password_is_not_retried(project, front_end, start_redis, credentials):
    server = start_redis(requirepass="opensesame")
    app = project("", front_end, URL=f"redis://{credentials}{HOST}:{server.port}/0")
    line = one_line_refusal(app)
    assert "password" in line.lower()
    assert "hunter2" not in line


def test_a_tasks_module_that_fails_to_import_shows_its_traceback(project, front_end):
    output = refusal(project("import a_missing_dependency", front_end))
    assert "Traceback" in output
    assert "shop/tasks.py" in output
    assert "No module named 'a_missing_dependency'" in output


def test_a_tasks_module_that_fails_only_in_the_child_stops_the_worker(project):
    output = refusal(project("open('imported', 'x').close()"))
    assert "FileExistsError" in output


@pytest.mark.parametrize("flags", [["-t", "0"], ["-p", "0"], ["--grace", "-1"], ["-Q", "a{b}"]])
def test_a_bad_flag_is_refused(project, flags):
    output = refusal(project(), *flags)
    assert "Traceback" not in output
    assert flags[1] in output.splitlines()[-1]


def test_an_app_that_changes_directory_as_it_loads(project, front_end):
    app = project("os.chdir(os.path.dirname(__file__))", front_end)
    app.run("work.delay('job')")
    app.burst()
    assert app.ledger.keys("end") == ["job"]
