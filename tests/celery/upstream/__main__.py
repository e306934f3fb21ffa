import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import celery

from tests.support.processes import Processes
from tests.support.project import environment
from tests.support.redis_server import RedisServer

FILES = ["t/integration/test_canvas.py", "t/integration/test_tasks.py"]
REQUIRED_SHARE = 0.97


def download(directory):
    """Unpack the tests of the installed Celery, and return the folder that holds them."""
    name = f"celery-{celery.__version__}"
    if not (directory / f"{name}.tar.gz").exists():
        wanted = ["--no-deps", "--no-binary", "celery", f"celery=={celery.__version__}"]
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", directory]
        subprocess.run([*pip, *wanted], check=True)
    with tarfile.open(directory / f"{name}.tar.gz") as archive:
        keep = (f"{name}/t/", f"{name}/pyproject.toml")
        members = [each for each in archive if each.name.startswith(keep)]
        archive.extractall(directory, members, filter="data")
    conftest = Path(__file__).with_name("conftest_for_celery.py")
    shutil.copy(conftest, directory / name / "t/integration/conftest.py")
    return directory / name


def run(source, worker, arguments):
    """Run the tests on one worker, and return the names of those that pass."""
    report = source / f"{worker}.xml"
    with tempfile.TemporaryDirectory() as scratch, Processes(scratch) as processes:
        redis = RedisServer(processes).start()
        base = redis.url.removesuffix("0")
        env = environment(TEST_WORKER=worker, TEST_BROKER=f"{base}1", TEST_BACKEND=f"{base}0")
        env |= {
            "REDIS_TASKS_URL": f"{base}2",
            "REDIS_HOST": "127.0.0.1",
            "REDIS_PORT": str(redis.port),
        }
        pytest = [sys.executable, "-m", "pytest", "-q", "--tb=no", "--disable-warnings"]
        pytest += ["-p", "no:django"]
        subprocess.run([*pytest, f"--junitxml={report}", *FILES, *arguments], cwd=source, env=env)
    cases = ElementTree.parse(report).iter("testcase")
    results = {f"{case.get('classname')}::{case.get('name')}": case for case in cases}
    ends = ("failure", "error", "skipped")
    return {name for name, case in results.items() if all(case.find(end) is None for end in ends)}


def main():
    parser = argparse.ArgumentParser(description="Run Celery's integration tests on both workers.")
    parser.add_argument("--keep", type=Path, help="work in this directory, and leave it there")
    parser.add_argument("--only", choices=["celery", "ours"], help="run on one worker")
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = download((options.keep or Path(scratch)).resolve())
        if options.only:
            return print(f"{len(run(source, options.only, arguments))} pass")
        theirs, ours = (run(source, worker, arguments) for worker in ("celery", "ours"))
    share = len(ours & theirs) / len(theirs)
    print(
        f"{len(ours & theirs)} of the {len(theirs)} that pass on Celery's worker pass: {share:.1%}"
    )
    print(*(f"  fails: {name}" for name in sorted(theirs - ours)), sep="\n")
    sys.exit(share < REQUIRED_SHARE)


main()
