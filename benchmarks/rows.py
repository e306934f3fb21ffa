"""Defines the rows of the report. A case that several rows share is measured once per run."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks import measures
from benchmarks.contenders import (
    ADOPTED,
    BULLMQ,
    CELERY,
    CELERY_POOLS,
    CELERY_PREFORK,
    DATABASE_PEERS,
    DJANGO,
    DJANGO_PEERS,
    DRAMATIQ,
    DRAMATIQ_DJANGO,
    FLASK,
    HUEY,
    HUEY_DJANGO,
    NO_HISTORY,
    PEERS,
    PLAIN,
    RQ,
    RQ_DJANGO,
    TASKIQ,
    Contender,
    bare_loop,
    in_flask,
    sized,
)
from benchmarks.trial import Case


@dataclass(frozen=True)
class Row:
    """One row of the report.

    The targets `must` and `aim` are ratios to the best peer or to the ceiling. If the row has
    neither, they are in `unit`.
    """

    key: str
    title: str
    case: Case
    peers: tuple[Contender, ...] = ()
    must: float | None = None
    aim: float | None = None
    ours: Contender = PLAIN
    figure: str = "rate"
    unit: str = "/s"
    less_is_better: bool = False
    peer_case: Case | None = None
    ceiling: float | None = None

    def trials(self) -> list[tuple[Case, Contender]]:
        """Return this library's trial, followed by the peers' trials."""
        return [(self.case, self.ours), *((self.peer_case or self.case, p) for p in self.peers)]


def cost(figure: str, unit: str) -> dict[str, Any]:
    return {"figure": figure, "unit": f" {unit}", "less_is_better": True}


def drain(name: str, **options: Any) -> Case:
    return Case(name, measures.drain, **options)


def payload(size: str, length: int, jobs: int, peer_jobs: int, *peers: Contender) -> Row:
    key = f"payload-{size.replace(' ', '').lower()}"
    sending = "each" if length > 1_000_000 else ""  # holding many large jobs at once is slower
    case = Case(key, measures.flow, jobs, peer_jobs, payload=length, feature=sending)
    return Row(key, f"send and run jobs of {size}", case, peers)


def limit(row: Row, *threads: int) -> Row:
    """Return a row that sets our figure in `row` beside the same function in a bare loop."""
    loops = tuple(bare_loop(row.ours, count) for count in threads)
    case = replace(row.case, threads=0)
    title = "the same, against its function in a bare loop"
    return Row(f"{row.key}-limit", title, row.case, loops, ours=row.ours, peer_case=case)


def memory_in(row: Row) -> Row:
    title = "the workers' memory (PSS) in that mix"
    figure = cost("pss", "MiB")
    return replace(row, key=f"{row.key}-memory", title=title, must=None, aim=None, **figure)


def redis_cpu(key: str, title: str, case: Case, figure: str) -> Row:
    title = f"Redis's CPU time per no-op job, {title}"
    return Row(f"redis-cpu-{key}", title, case, **cost(figure, "\N{MICRO SIGN}s"))


def feature(name: str, title: str, *peers: Contender) -> Row:
    case = Case(name, measures.flow, jobs=20_000, peer_jobs=4_000, feature=name)
    return Row(name.replace("_", "-"), title, case, peers, aim=3 if peers else None)


def demanding(row: Row) -> Row:
    """Require five times the best peer's rate, or 30,000 jobs a second if none has the feature."""
    return replace(row, must=5 if row.peers else 30_000, aim=None)


DRAIN = drain("drain")
SEND = Case("send", measures.send)
FRONT_ENDS = {"plain": PLAIN, "django": DJANGO, "flask": FLASK}
FRAMEWORKS = {"plain": "no framework", "django": "Django", "flask": "Flask"}
DRAIN_TARGETS = {"plain": (20, 30), "django": (20, 30), "flask": (12, 20)}
SEND_TARGETS = {"plain": (1.5, 2), "django": (1.7, 2), "flask": (1.7, 2)}
BACKLOG = drain("backlog", jobs=2_000_000, feature="backlog", once=True)
IDLE_EXIT = Case("idle-exit", measures.idle_exit, jobs=1)
IDLE_QUEUES = Case(
    "idle-queues", measures.idle_load, 500, feature="queues", queues=500, exact=True, once=True
)
PICKUP = Case("pickup", measures.pickup, jobs=600, peer_jobs=600, body="pickup", exact=True)
PICKUP_PEERS = (HUEY, TASKIQ)
TRANSACTION = Case("transaction", measures.send, 600, 600, feature="transaction", postgres=True)
# Django closes its connection after each job unless CONN_MAX_AGE is set. django-rq never does.
ORM_PEERS = (RQ_DJANGO, HUEY_DJANGO)

ORM = Row(
    "orm",
    "one ORM query on PostgreSQL per job",
    drain("orm", jobs=3_000, peer_jobs=200, body="query", threads=8, postgres=True),
    ORM_PEERS,
    must=5,
    aim=8,
    ours=DJANGO,
)
ORM_KEPT = Row(
    "orm-kept",
    "one ORM query per job, with `CONN_MAX_AGE = 600` on both sides",
    replace(ORM.case, name="orm-kept", peer_jobs=2_400, threads=0, conn_max_age=600),
    (sized(HUEY_DJANGO, 1), sized(HUEY_DJANGO, 4)),
    ours=DJANGO,
)
SQLALCHEMY = Row(
    "sqlalchemy",
    "one SQLAlchemy query on PostgreSQL per job, Flask",
    drain("sqlalchemy", jobs=2_400, peer_jobs=2_000, body="select", postgres=True),
    (sized(in_flask(HUEY), 1), sized(in_flask(HUEY), 4), sized(in_flask(DRAMATIQ), 4)),
    must=3,
    aim=5,
    ours=FLASK,
)
SHOP = Row(
    "shop",
    "a shop's mix in Django, ours on 32 threads",
    drain("shop", jobs=1_200, peer_jobs=1_200, body="order", postgres=True, conn_max_age=600),
    # Two processes of a peer take the memory of our worker. Dramatiq gets its default prefetch,
    # since a large one would give most jobs to one process.
    (sized(HUEY_DJANGO, 24, 2), sized(replace(DRAMATIQ_DJANGO, env={}), 24, 2)),
    must=3,
    aim=5,
    ours=sized(DJANGO, 32),
)
SHOP_PER_CORE = replace(
    SHOP,
    key="shop-per-core",
    title="a shop's mix, ours on 2 processes of 24 threads",
    peers=(sized(HUEY_DJANGO, 16, 3), sized(replace(DRAMATIQ_DJANGO, env={}), 16, 3)),
    ours=sized(DJANGO, 24, 2),
)

TARGETS = [
    *(
        Row(f"drain-{key}", f"drain no-op jobs, `{c.label}`", DRAIN, PEERS, *DRAIN_TARGETS[key], c)
        for key, c in FRONT_ENDS.items()
    ),
    Row("history", "drain no-op jobs with history, against none", DRAIN, (NO_HISTORY,), must=0.85),
    Row(
        "async",
        "drain `async def` no-op jobs",
        drain("async", jobs=100_000, feature="async"),
        (TASKIQ, BULLMQ),
        must=5,
        aim=10,
        peer_case=DRAIN,
    ),
    *(
        Row(
            f"send-{key}",
            f"one `delay()` at a time, {FRAMEWORKS[key]}",
            SEND,
            PEERS,
            *SEND_TARGETS[key],
            c,
        )
        for key, c in FRONT_ENDS.items()
    ),
    Row("celery-drain", "drain a Celery app, adopted", DRAIN, CELERY_POOLS, 6, 10, ADOPTED),
    Row("celery-send", "`delay()` in a Celery app, adopted", SEND, (CELERY,), 1.5, 2, ADOPTED),
    Row(
        "bulk",
        "`enqueue_many`",
        Case("bulk", measures.send, jobs=200_000, peer_jobs=15_000, feature="bulk"),
        (BULLMQ, RQ),
        must=10,
        aim=15,
    ),
    Row(
        "pickup", "pickup on an idle worker, p50", PICKUP, PICKUP_PEERS, 1, 0.7, **cost("p50", "ms")
    ),
    Row("pickup-p99", "pickup on an idle worker, p99", PICKUP, PICKUP_PEERS, **cost("p99", "ms")),
    Row(
        "threads",
        "10 ms jobs on 16 threads",
        drain("threads", jobs=3_200, body="nap", threads=16),
        must=0.95,
        ceiling=1_600,
    ),
    ORM,
    limit(ORM, 1, 4),
    ORM_KEPT,
    SQLALCHEMY,
    limit(SQLALCHEMY, 1, 4),
    SHOP,
    limit(SHOP, 32),
    memory_in(SHOP),
    SHOP_PER_CORE,
    memory_in(SHOP_PER_CORE),
    Row("bytes", "Redis memory per waiting job", SEND, PEERS, must=1, **cost("bytes", "B")),
    Row(
        "pss",
        "memory (PSS) of a Django worker with 8 slots",
        drain("pss", jobs=200, peer_jobs=200, body="nap", threads=8),
        (CELERY_PREFORK,),
        must=0.5,
        ours=DJANGO,
        **cost("pss", "MiB"),
    ),
    *(
        Row(
            f"idle-{n}",
            f"round trips of an idle worker, `--threads {n}`",
            Case(f"idle-{n}", measures.idle_traffic, jobs=1, threads=n, relay_delay=0, once=True),
            must=2,
            aim=1,
            less_is_better=True,
        )
        for n in (1, 32)
    ),
    Row(
        "idle-queues-connections",
        "connections of a worker on 500 idle queues",
        IDLE_QUEUES,
        must=20,
        aim=8,
        figure="connections",
        unit="",
        less_is_better=True,
    ),
    Row(
        "idle-queues-commands",
        "Redis commands of a worker on 500 idle queues",
        IDLE_QUEUES,
        must=500,
        aim=50,
        less_is_better=True,
    ),
    *(
        Row(
            f"sigterm-{key}",
            f"SIGTERM to exit when idle, `{c.label}`",
            IDLE_EXIT,
            must=0.5,
            aim=0.1,
            ours=c,
            **cost("seconds", "s"),
        )
        for key, c in FRONT_ENDS.items()
    ),
]

CONDITIONS = [
    Row(
        "logging",
        "drain at the default log level",
        drain("logging", jobs=60_000, peer_jobs=8_000, quiet=False),
        (DRAMATIQ,),
    ),
    payload("1 KB", 1_000, 50_000, 4_000, HUEY, TASKIQ),
    replace(payload("100 KB", 100_000, 2_000, 2_000, HUEY), must=1.5, aim=2),
    replace(payload("4 MB", 4_000_000, 60, 60, HUEY), must=1, aim=2),
    Row(
        "mixed",
        "drain no-op jobs with 1% of 10 ms jobs, 8 threads",
        drain("mixed", jobs=50_000, peer_jobs=8_000, feature="mixed", threads=8),
        (DRAMATIQ,),
    ),
    Row(
        "queues",
        "drain 20 queues",
        drain("queues", jobs=150_000, peer_jobs=4_000, feature="queues"),
        (DRAMATIQ,),
    ),
    Row("processes", "drain with two processes", drain("processes", processes=2), (TASKIQ,)),
    Row(
        "backlog-rate",
        "drain 2,000,000 ready beside 1,000,000 scheduled, against the first row",
        BACKLOG,
        (PLAIN,),
        peer_case=DRAIN,
    ),
    Row(
        "backlog-memory",
        "the worker's peak memory (RSS) in those two drains",
        BACKLOG,
        (PLAIN,),
        peer_case=DRAIN,
        **cost("peak_rss", "MiB"),
    ),
    Row(
        "network",
        "drain with 1 ms of network delay",
        drain("network", jobs=100_000, peer_jobs=5_000, relay_delay=0.001),
        (replace(DRAMATIQ, threads=16), TASKIQ),
    ),
    Row(
        "transaction",
        "a transaction with one UPDATE and one send, against `on_commit`",
        TRANSACTION,
        (HUEY_DJANGO,),
        must=0.8,
        aim=1,
        ours=DJANGO,
    ),
    Row(
        "transaction-safe",
        "the same, against queues that are as safe",
        TRANSACTION,
        DATABASE_PEERS,
        must=1,
        aim=2,
        ours=DJANGO,
    ),
    Row(
        "import",
        "import and first send in a Django process",
        Case("import", measures.first_send),
        DJANGO_PEERS,
        must=1,
        aim=0.5,
        ours=DJANGO,
        **cost("ms", "ms"),
    ),
    redis_cpu("delay", "sent by `delay()`", SEND, "send_cpu"),
    redis_cpu("bulk", "sent by `enqueue_many`", DRAIN, "fill_cpu"),
    redis_cpu("drain", "drained", DRAIN, "drain_cpu"),
    Row(
        "redis-cpu-shard",
        "one shard's limit, from those last two",
        DRAIN,
        figure="shard_rate",
    ),
]

UPDATING = {"body": "update", "threads": 8, "postgres": True}
BATCH_ORM = Row(
    "batch-orm",
    "drain jobs that each update a row on PostgreSQL, ours in batches of 500",
    drain("batch-orm", jobs=50_000, peer_jobs=200, feature="batch", **UPDATING),
    ORM_PEERS,
    must=50,
    ours=DJANGO,
)

FEATURES = [
    feature("results", "stored results", HUEY),
    feature("unique", "unique jobs, all different", BULLMQ),
    feature("rate_limit", "a rate limit that is never reached", HUEY),
    feature("debounce", "debounced jobs, all different", BULLMQ),
    feature("concurrency", "a concurrency limit that is never reached", DRAMATIQ),
    feature("priority", "ten priorities", HUEY),
    feature("chain", "chains of 10", HUEY),
    feature("group", "groups of 99 and a last step", BULLMQ),
    feature("delayed", "delayed jobs", DRAMATIQ),
    feature("cancel", "send two jobs and cancel one, a call at a time", HUEY),
    feature("checkpoint", "jobs that save a checkpoint"),
    demanding(feature("idempotency", "idempotency keys, all different", BULLMQ)),
    demanding(
        replace(
            feature("shared_limit", "a shared limit that is never reached", DRAMATIQ),
            peer_case=feature("concurrency", "").case,
        )
    ),
    demanding(feature("fair", "1,000 fair keys")),
    demanding(feature("ordered", "1,000 ordered keys")),
    demanding(feature("batch", "batches of 500")),
    BATCH_ORM,
    limit(BATCH_ORM, 2),
    demanding(feature("sleep", "jobs that sleep for 0 s, and so start twice")),
    demanding(feature("allow_failures", "groups of 99 that allow failures", BULLMQ)),
    demanding(
        Row(
            "schedules",
            "10,000 added schedules that are due together",
            drain("schedules", jobs=10_000, feature="schedules", once=True),
        )
    ),
]

SECTIONS = {"targets": TARGETS, "conditions": CONDITIONS, "features": FEATURES}
ROWS = [row for rows in SECTIONS.values() for row in rows]
