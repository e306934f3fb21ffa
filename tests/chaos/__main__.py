"""python -m tests.chaos: exits with 0 if every promise held."""

import argparse
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.chaos.sabotage import SABOTAGES
from tests.chaos.site import SHAPES
from tests.chaos.soak import Trial, soak
from tests.support.front_ends import FRONT_ENDS
from tests.support.processes import MissingProgram


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _trials():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos",
        description="Count lost and repeated jobs: under graceful stops, then under every fault.",
    )
    add = parser.add_argument
    add("--seed", type=int, default=Trial.seed)
    add("--jobs", type=_positive, default=Trial.jobs)
    add("--faults", type=_positive, default=Trial.faults)
    add("--rate", type=_positive, default=Trial.rate, help="most jobs sent per second")
    add("--workers", type=int, default=Trial.workers, choices=range(1, len(SHAPES) + 1))
    add("--front-end", default=Trial.front_end, choices=FRONT_ENDS)
    add("--only", nargs="+", choices=["all", *FAULTS], help="one run, with these faults")
    add("--sabotage", choices=SABOTAGES, help="break the protocol, to see the ledger notice")
    options = vars(parser.parse_args())
    only = options.pop("only")
    trial = Trial(**options)
    mixes = [only] if only else [["sigterm"], ["all"]]
    return [
        trial if "all" in mix else dataclasses.replace(trial, kinds=tuple(mix)) for mix in mixes
    ]


def _run(trial):
    print(f"seed {trial.seed}, lease {trial.lease} s: {', '.join(trial.kinds)}", flush=True)
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    report = soak(trial, directory, lambda: print(end=".", flush=True))
    kinds = ", ".join(f"{count} {name}" for name, count in report.faults.most_common())
    print(f"\n  jobs      {report.jobs:,} in {report.seconds:.0f} s")
    print(f"  faults    {report.faults.total()}: {kinds}")
    print(f"  lost      {len(report.lost)}")
    print(f"  repeated  {len(report.repeated)}")
    print(f"  dead      {report.revived} after five crashes, and then retried")
    for problem in report.problems[:30]:
        print(f"  FAILED    {problem}")
    if report.problems:
        print(f"  The ledger, the logs and Redis's files are in {directory}")
    else:
        shutil.rmtree(directory)
    return not report.problems


if __name__ == "__main__":
    try:
        passed = [_run(trial) for trial in _trials()]
    except MissingProgram as missing:
        sys.exit(str(missing))
    sys.exit(0 if all(passed) else 1)
