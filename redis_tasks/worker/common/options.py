"""How a worker was asked to run, and what its supervisor passes on to a child."""

from msgspec import Struct

CHILD_CONFIG_VARIABLE = "REDIS_TASKS_CHILD"  # holds a child's `ChildConfig` as JSON
RELOADER_VARIABLE = "REDIS_TASKS_RELOADER"  # holds the reloader's pid, in the worker under it


class WorkerOptions(Struct, frozen=True):
    """The flags of the `worker` subcommand."""

    queues: tuple[str, ...] = ()  # if empty, every queue that a task names or that has had a job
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
    """What a supervisor tells a child as it starts it."""

    options: WorkerOptions
    consumer: str  # the child's name in Redis
    queues: list[str]
    group_size: int | None  # if the child runs quarantined jobs, how many it runs at once
    supervisor_pid: int
    table_fd: int
    channel_fd: int
    index: int = 0  # the lowest number that no other child has, unless that one is retiring
