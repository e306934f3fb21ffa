"""How a worker was asked to run."""

from msgspec import Struct

# So many queues get threads and connections of their own. The rest share, and are polled.
MAX_WATCHED_QUEUES = 50


class WorkerOptions(Struct, frozen=True):
    queues: tuple[str, ...] = ()  # none: every queue that a task names or that has been sent to
    strict: bool = False
    processes: int = 1
    threads: int = 8
    coroutines: int = 100
    grace: float = 25.0
    burst: bool = False
    reload: bool = False
    http: tuple[str, int] | None = None
    max_jobs: int | None = None
    max_memory: int | None = None
    log_level: str | None = None


class ChildConfig(Struct, frozen=True):
    """What a supervisor tells a child at birth, in this environment variable."""

    flags: WorkerOptions
    consumer: str
    queues: list[str]
    group_size: int | None  # if it runs suspect jobs, how many at once; see suspects.py
    supervisor: int
    table_fd: int
    channel_fd: int


CHILD_CONFIG_VARIABLE = "REDIS_TASKS_CHILD"
RELOADER_VARIABLE = "REDIS_TASKS_RELOADER"  # its pid, for the worker that it starts
