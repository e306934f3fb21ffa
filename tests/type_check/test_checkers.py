"""What mypy and pyright make of usage.py."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import django_integration
import flask_integration
import redis_tasks
from tests.conftest import _skip_if_missing
from tests.support.processes import MissingProgram
from tests.support.project import ROOT

pytestmark = pytest.mark.slow

USAGE = Path(__file__).with_name("usage.py")
LINES = USAGE.read_text().splitlines()
WRONG = {line for line in LINES if line.endswith("# wrong")}


def output_of(*command):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def test_mypy(tmp_path):
    flags = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    report = output_of(sys.executable, "-m", "mypy", *flags, USAGE)
    numbers = re.findall(r"usage\.py:(\d+): error", report)
    assert {LINES[int(number) - 1] for number in numbers} == WRONG, report


def test_pyright():
    with _skip_if_missing():
        if not (pyright := shutil.which("pyright")):
            raise MissingProgram("pyright isn't installed: npm install --global pyright")
    report = json.loads(output_of(pyright, "--outputjson", "--pythonpath", sys.executable, USAGE))
    errors = [found for found in report["generalDiagnostics"] if found["severity"] == "error"]
    assert {LINES[error["range"]["start"]["line"]] for error in errors} == WRONG, errors


def test_the_frameworks_export_the_decorator_that_was_checked():
    for package in (django_integration, flask_integration):
        assert package.task is redis_tasks.task
        assert "task" in package.__all__
        assert Path(package.__file__).with_name("py.typed").exists()
