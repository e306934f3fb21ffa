"""The code of the first release, taken from git, for tests that run it beside today's."""

import copy
import io
import os
import subprocess
import tarfile

from tests.support.processes import MissingProgram
from tests.support.project import ROOT

COMMIT = "7712ece"
PACKAGES = ("redis_tasks", "django_integration", "flask_integration")


def extract(directory):
    command = ["git", "-C", ROOT, "archive", COMMIT, *PACKAGES]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise MissingProgram(
            f"git can't read commit {COMMIT}: use a clone with its whole history"
        ) from error
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        files.extractall(directory)
    return directory


def running_on(code, app):
    """Return a twin of a new `Project`, whose processes import the library from `code`."""
    twin = copy.copy(app)
    twin.env = app.env | {"PYTHONPATH": os.pathsep.join([str(code), app.env["PYTHONPATH"]])}
    return twin
