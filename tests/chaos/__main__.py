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
from tests.chaos.senders import sabotage as senders_sabotage
from tests.chaos.senders import soak as senders
from tests.chaos.senders.site import FRAMEWORKS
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
        "under graceful stops, then under every fault. Then do so for Django and Flask senders "
        "on PostgreSQL. Any option but --seed leaves the senders out, unless --senders is given.",
    )
    add = parser.add_argument
    add("--topology", nargs="+", choices=STORES)
    add("--seed", type=int, default=Trial.seed)
    add("--jobs", type=_positive, help=f"the fewest to send in a run ({Trial.jobs:,})")
    add(
        "--faults",
        type=_positive,
        help=f"how many in a run ({Trial.faults}, or {senders.Trial.faults} for senders)",
    )
    add("--rate", type=_positive, help="most jobs sent per second")
    add("--workers", type=int, choices=range(1, len(SHAPES) + 1))
    add("--front-end", choices=FRONT_ENDS)
    add("--only", nargs="+", choices=["all", *FAULTS], help="one run each, with these faults")
    add("--load", nargs="+", choices=Trial.load, help="send only these kinds of job")
    add("--senders", nargs="*", choices=FRAMEWORKS, help="run only the senders on PostgreSQL")
    sabotages = [*SABOTAGES, *senders_sabotage.SABOTAGES]
    add("--sabotage", choices=sabotages, help="break the protocol, to see the ledger notice")
    options = {
        name: value for name, value in vars(parser.parse_args()).items() if value is not None
    }
    if "senders" in options:
        return _sender_trials(parser, options)
    with_senders = options.keys() == {"seed"}
    return _worker_trials(parser, options) + (
        _sender_trials(parser, options) if with_senders else []
    )


def _sender_trials(parser, options):
    frameworks = options.pop("senders", None) or FRAMEWORKS
    if options.keys() - {"seed", "faults", "sabotage"}:
        parser.error("--senders goes only with --seed, --faults and --sabotage")
    if options.get("sabotage") in SABOTAGES:
        parser.error(f"the sabotages for --senders are {', '.join(senders_sabotage.SABOTAGES)}")
    return [senders.Trial(framework, **options) for framework in frameworks]


def _worker_trials(parser, options):
    if options.get("sabotage") in senders_sabotage.SABOTAGES:
        parser.error(f"--sabotage {options['sabotage']} needs --senders")
    topologies, only = options.pop("topology", list(STORES)), options.pop("only", None)
    trials = []
    for topology, mix in itertools.product(topologies, [only] if only else [["sigterm"], ["all"]]):
        possible = possible_on(topology)
        kinds = possible if "all" in mix else tuple(name for name in mix if name in possible)
        usual = _GRACEFUL if kinds == ("sigterm",) else {}
        if kinds:
            trials.append(Trial(kinds, topology=topology, **usual | options))
    return trials or parser.error(f"these faults can't happen on {' or '.join(topologies)}")


def _run_workers(trial, directory):
    heading = f"{trial.topology}, seed {trial.seed}, lease {trial.lease} s"
    print(f"{heading}: {', '.join(trial.kinds)}", flush=True)
    report = soak(trial, directory, _print_dot)
    print(f"\n  jobs      {report.jobs:,} in {report.seconds:.0f} s")
    print(f"  faults    {_tally(report.faults)}")
    print(f"  lost      {len(report.lost)}")
    print(f"  repeated  {len(report.repeated)}")
    print(f"  dead      {len(report.wrongly_dead)} wrongly, beside {report.guilty} guilty jobs")
    return report


def _run_senders(trial, directory):
    print(f"{trial.framework} senders on PostgreSQL, seed {trial.seed}", flush=True)
    report = senders.soak(trial, directory, _print_dot)
    audit = report.audit
    print(f"\n  faults       {_tally(report.faults)}")
    print(f"  committed    {len(audit.committed):,} rows in {report.seconds:.0f} s")
    print(f"  rolled back  {len(audit.rolled_back):,} rows, and {len(audit.cut_short):,} cut short")
    print(f"  outside      {len(audit.outside):,} jobs sent in no transaction")
    print(f"  relayed      {report.relayed:,} jobs")
    print(f"  lost         {len(audit.lost)}")
    print(f"  phantom      {len(audit.phantom)}")
    print(f"  repeated     {len(audit.repeated)}")
    return report


def _print_dot():
    print(end=".", flush=True)


def _tally(faults):
    kinds = ", ".join(f"{count} {name}" for name, count in faults.most_common())
    return f"{faults.total()}: {kinds}"


def _run(trial):
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    report = (_run_workers if isinstance(trial, Trial) else _run_senders)(trial, directory)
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
