"""python -m tests.chaos: exits with 0 if every promise held."""

import argparse
import itertools
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import FAULTS, possible_on
from tests.chaos.sabotage import SABOTAGES
from tests.chaos.site import SHAPES
from tests.chaos.soak import Trial, soak
from tests.chaos.stores import STORES
from tests.chaos.terms import ORDINARY
from tests.support.front_ends import FRONT_ENDS
from tests.support.processes import MissingProgram

# A run with only graceful stops is shorter, and has no job that makes its neighbours run again.
_GRACEFUL = {"jobs": Trial.jobs // 2, "faults": Trial.faults // 2, "load": (*ORDINARY, "hanging")}


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _trials():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos",
        description="Count lost, repeated and wrongly dead jobs on each topology: "
        "under graceful stops, then under every fault.",
    )
    add = parser.add_argument
    add("--topology", nargs="+", choices=STORES, default=list(STORES))
    add("--seed", type=int, default=Trial.seed)
    add("--jobs", type=_positive, help=f"the fewest to send in a run ({Trial.jobs:,})")
    add("--faults", type=_positive, help=f"how many in a run ({Trial.faults})")
    add("--rate", type=_positive, default=Trial.rate, help="most jobs sent per second")
    add("--workers", type=int, default=Trial.workers, choices=range(1, len(SHAPES) + 1))
    add("--front-end", default=Trial.front_end, choices=FRONT_ENDS)
    add("--only", nargs="+", choices=["all", *FAULTS], help="one run each, with these faults")
    add("--load", nargs="+", choices=Trial.load, help="send only these kinds of job")
    add("--sabotage", choices=SABOTAGES, help="break the protocol, to see the ledger notice")
    options = {
        name: value for name, value in vars(parser.parse_args()).items() if value is not None
    }
    topologies, only = options.pop("topology"), options.pop("only", None)
    trials = []
    for topology, mix in itertools.product(topologies, [only] if only else [["sigterm"], ["all"]]):
        possible = possible_on(topology)
        kinds = possible if "all" in mix else tuple(name for name in mix if name in possible)
        usual = _GRACEFUL if kinds == ("sigterm",) else {}
        if kinds:
            trials.append(Trial(kinds, topology=topology, **usual | options))
    return trials or parser.error(f"these faults can't happen on {' or '.join(topologies)}")


def _run(trial):
    heading = f"{trial.topology}, seed {trial.seed}, lease {trial.lease} s"
    print(f"{heading}: {', '.join(trial.kinds)}", flush=True)
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    report = soak(trial, directory, lambda: print(end=".", flush=True))
    kinds = ", ".join(f"{count} {name}" for name, count in report.faults.most_common())
    print(f"\n  jobs      {report.jobs:,} in {report.seconds:.0f} s")
    print(f"  faults    {report.faults.total()}: {kinds}")
    print(f"  lost      {len(report.lost)}")
    print(f"  repeated  {len(report.repeated)}")
    print(f"  dead      {len(report.wrongly_dead)} wrongly, beside {report.guilty} guilty jobs")
    for _, alike in itertools.groupby(report.problems, lambda text: re.sub(r"\S*\d\S*", "", text)):
        alike = list(alike)
        for problem in alike[:3] + [f"and {len(alike) - 3} more of that kind"] * (len(alike) > 3):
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
