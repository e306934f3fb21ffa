"""Defines the libraries that are measured: how each is installed, and how its worker starts."""

import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).parent
COMMON_PACKAGES = ("redis", "hiredis")
DJANGO_PACKAGES = ("django", "psycopg[binary]")
WEB_PACKAGES = (*DJANGO_PACKAGES, "flask-sqlalchemy")


@dataclass(frozen=True)
class Contender:
    label: str
    library: str  # its tasks are in apps/LIBRARY_app.py
    worker: str  # the command, with {threads}, {processes} and {url}
    quiet: str  # the flags for log level "warning"
    threads: int  # the thread count that is fastest for no-op jobs
    jobs: int  # no-op jobs that it drains in a second or two
    sends: int  # jobs that it sends, one at a time, in a second or two
    packages: tuple[str, ...] = ()
    framework: str = ""
    env: dict[str, str] = field(default_factory=dict)
    app: str = ""  # the module with its tasks, if that is another library's
    processes: int = 1

    @property
    def ours(self) -> bool:
        return self.library == "ours"

    @property
    def python(self) -> Path:
        version = "{}.{}".format(*sys.version_info)
        return HERE / f".venv-{self.library}-{version}" / "bin" / "python"

    def install(self) -> None:
        """Build the contender's virtual environment, unless it already has these packages."""
        home = self.python.parents[1]
        packages = [*self.packages, *COMMON_PACKAGES]
        stamp, wanted = home / "installed.txt", "\n".join([sys.version, *packages])
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"installing {' '.join(packages)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([self.python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(wanted)

    def version(self) -> str:
        name = "reliable-redis-tasks" if self.ours else self.library
        script = f"import importlib.metadata as m; print(m.version({name!r}))"
        return subprocess.check_output([self.python, "-c", script], text=True).strip()


def in_django(base: Contender, label: str, worker: str, quiet: str | None = None) -> Contender:
    quiet = base.quiet if quiet is None else quiet
    return replace(base, label=label, worker=worker, quiet=quiet, framework="django")


def in_flask(base: Contender) -> Contender:
    return replace(base, label=f"{base.label} in Flask", framework="flask")


def in_database(library: str) -> Contender:
    """Describe a queue that keeps its jobs in Django's database. Only its sends are measured."""
    return Contender(
        library,
        library,
        worker="",
        quiet="",
        threads=0,
        jobs=0,
        sends=0,
        packages=(library, *DJANGO_PACKAGES),
        framework="django",
        app=f"{library.replace('-', '_')}_app",
    )


def sized(base: Contender, threads: int, processes: int = 1) -> Contender:
    size = f"{threads} thread{'s' * (threads > 1)}"
    if processes > 1:
        size = f"{processes} processes of {size}"
    return replace(base, label=f"{base.label} ({size})", threads=threads, processes=processes)


def bare_loop(ours: Contender, threads: int) -> Contender:
    """Describe a process that calls the job's function with no queue, in the same framework."""
    worker = "python bare_app.py {threads}"
    return sized(replace(ours, label="bare loop", worker=worker, quiet="", app="bare_app"), threads)


FLAGS = "--processes {processes} --threads {threads}"

PLAIN = Contender(
    "redis-tasks worker",
    "ours",
    f"redis-tasks worker ours_app {FLAGS}",
    quiet="--log-level warning",
    threads=8,
    jobs=300_000,
    sends=45_000,
    # kombu's Redis transport imports `packaging`, which an app gets from `celery[redis]`.
    packages=("--editable", f"{HERE.parent}[celery,django,flask]", "packaging", *WEB_PACKAGES),
)
DJANGO = in_django(PLAIN, "manage.py runworker", f"python manage.py runworker {FLAGS}")
FLASK = replace(
    PLAIN, label="flask worker", worker=f"flask --app flask_site worker {FLAGS}", framework="flask"
)
NO_HISTORY = replace(PLAIN, label="`HISTORY=None`", env={"BENCH_NO_HISTORY": "1"})
ASYNC = replace(PLAIN, label="`async def`", env={"BENCH_ASYNC": "1"})

DRAMATIQ = Contender(
    "Dramatiq",
    "dramatiq",
    f"dramatiq dramatiq_app {FLAGS}",
    quiet="--skip-logging",
    threads=1,
    jobs=12_000,
    sends=15_000,
    packages=("dramatiq", "django-dramatiq", *WEB_PACKAGES),
    env={"dramatiq_queue_prefetch": "1024", "dramatiq_worker_timeout": "10"},
)
HUEY = Contender(
    "Huey",
    "huey",
    "huey_consumer huey_app.huey --no-periodic --workers {threads}",
    quiet="--quiet",
    threads=1,
    jobs=10_000,
    sends=24_000,
    packages=("huey", *WEB_PACKAGES),
)
TASKIQ = Contender(
    "Taskiq",
    "taskiq",
    "taskiq worker taskiq_app:broker --no-parse --workers {processes} --max-async-tasks {threads}",
    quiet="--log-level WARNING",
    threads=100,
    jobs=8_000,
    sends=12_000,
    packages=("taskiq", "taskiq-redis", "uvloop"),
)
BULLMQ = Contender(
    "BullMQ",
    "bullmq",
    "python bullmq_app.py {threads}",
    quiet="",
    threads=2,
    jobs=4_000,
    sends=12_000,
    packages=("bullmq", "uvloop"),
)
CELERY_WORKER = (
    "celery -A celery_app worker --without-gossip --without-mingle --without-heartbeat"
    " --concurrency {threads}"
)
CELERY = Contender(
    "Celery",
    "celery",
    f"{CELERY_WORKER} --pool solo --prefetch-multiplier 0",
    quiet="--loglevel WARNING",
    threads=1,
    jobs=2_000,
    sends=4_800,
    packages=("celery[redis]", *WEB_PACKAGES),
)
CELERY_POOLS = (
    CELERY,
    replace(
        CELERY,
        label="Celery, threads",
        worker=f"{CELERY_WORKER} --pool threads --prefetch-multiplier 0",
    ),
    replace(
        CELERY,
        label="Celery, 1 process",
        worker=f"{CELERY_WORKER} --pool prefork --prefetch-multiplier 0",
    ),
)
ADOPTED = replace(
    PLAIN,
    label="adopted Celery app",
    worker=f"redis-tasks worker celery_app {FLAGS}",
    threads=1,
    jobs=20_000,
    sends=10_000,
    app="celery_app",
)
RQ = Contender(
    "RQ",
    "rq",
    "rq worker --url {url} --worker-class rq.SimpleWorker",
    quiet="--quiet",
    threads=1,
    jobs=600,
    sends=6_000,
    packages=("rq", "django-rq", *DJANGO_PACKAGES),
)

# `manage.py rundramatiq` finds the task modules, and then becomes this command.
DRAMATIQ_DJANGO = in_django(
    DRAMATIQ, "django-dramatiq", f"dramatiq django_dramatiq.setup dramatiq_app {FLAGS}"
)
HUEY_DJANGO = in_django(HUEY, "djhuey", "python manage.py run_huey -n --workers {threads}")
CELERY_DJANGO = in_django(
    CELERY, "Celery in Django", f"{CELERY_WORKER} --pool threads --prefetch-multiplier 0"
)
CELERY_PREFORK = in_django(CELERY, "Celery, prefork", f"{CELERY_WORKER} --pool prefork")
RQ_DJANGO = in_django(
    RQ, "django-rq", "python manage.py rqworker --worker-class rq.SimpleWorker", "--verbosity 0"
)

PEERS = (DRAMATIQ, HUEY, TASKIQ, BULLMQ, CELERY, RQ)
DJANGO_PEERS = (DRAMATIQ_DJANGO, HUEY_DJANGO, CELERY_DJANGO, RQ_DJANGO)
DATABASE_PEERS = (in_database("procrastinate"), in_database("django-tasks-db"))
