"""The tasks, and the calls and workflows that the machine sends. No task's code is ever run."""

from hypothesis import strategies as st

from redis_tasks import Limit, chain, group, task

HOME, AWAY = QUEUES = "home", "away"
LEASE = 10
CONCURRENCY = 2
RATE, WINDOW = 2, 60
DEBOUNCE = 5


class Expected(Exception):
    pass


SHARED = Limit("shared", concurrency=CONCURRENCY)
PACED = Limit("paced", rate_limit=f"{RATE}/{WINDOW}s", key="{key}")

_OPTIONS = {
    "plain": {},
    "retried": {"retries": 1, "on_failure": "mourn_away", "throws": Expected},
    "mourned": {"on_failure": "mourn_home", "result_ttl": 3600},
    "unique": {"unique": True, "key": "{key}", "retries": 1},
    "debounced": {"debounce": DEBOUNCE, "key": "{key}"},
    "crowded": {"concurrency": CONCURRENCY, "retries": 1, "throws": Expected},
    "metered": {"rate_limit": f"{RATE}/{WINDOW}s", "retries": 1},
    "sharing": {"limits": [SHARED], "retries": 1},
    "sharing_two": {"limits": [SHARED, PACED], "concurrency": CONCURRENCY, "retries": 1},
    "fair": {"fair": True, "key": "{key}", "retries": 1},
    "ordered": {"ordered": True, "key": "{key}", "retries": 1, "throws": Expected},
    "in_turn": {
        "fair": True,
        "ordered": True,
        "key": "{key}",
        "limits": [SHARED, PACED],
        "retries": 1,
    },
    "everything": {
        "unique": True,
        "concurrency": CONCURRENCY,
        "rate_limit": f"{RATE}/{WINDOW}s",
        "key": "{key}",
        "result_ttl": 3600,
        "on_failure": "mourn_away",
    },
}
_HANDLERS = {"mourn_home": HOME, "mourn_away": AWAY, "mourn_workflow": AWAY}
_STEPS = ["plain", "retried", "mourned", "crowded", "metered", "sharing", "fair"]
_MOVABLE = {"plain", "retried", "mourned"}


def declare():
    """Registers the tasks, and returns them by name."""

    def work(number: int = 0, key: int = 0): ...

    def mourn(failure): ...

    tasks = {name: task(work, name=name, queue=HOME, **more) for name, more in _OPTIONS.items()}
    tasks["foreign"] = task(work, name="foreign", queue=HOME)
    return tasks | {name: task(mourn, name=name, queue=at) for name, at in _HANDLERS.items()}


def _calls(names):
    using = st.fixed_dictionaries(
        {},
        optional={
            "queue": st.just(AWAY),
            "priority": st.sampled_from([-1, 5]),
            "countdown": st.sampled_from([1, 20]),
            "result_ttl": st.just(3600),
        },
    )
    usual = st.sampled_from([{}, {"queue": AWAY}, {}, {"queue": AWAY}, {"expires": 30}])
    return st.tuples(st.sampled_from(names), usual | using, st.integers(0, 1))


calls = _calls(list(_OPTIONS))
_steps = _calls(_STEPS)
_stages = st.lists(_steps, min_size=1, max_size=3)
workflows = st.tuples(st.lists(_stages, min_size=2, max_size=3), st.booleans())


def prepare(tasks, call, number):
    name, using, key = call
    refused = {"queue"} if name not in _MOVABLE else set()
    refused |= {"countdown"} if name == "debounced" else set()
    refused |= {"priority"} if name in ("fair", "ordered", "in_turn") else set()
    refused |= {"countdown"} if name in ("ordered", "in_turn") else set()
    options = {option: value for option, value in using.items() if option not in refused}
    return tasks[name].using(**options).prepare(number, key)


def compose(stages, mourned):
    """A chain, in which a stage of several calls is a group."""
    parts = [group(stage) if stage[1:] else stage[0] for stage in stages]
    return chain(*parts, on_failure="mourn_workflow" if mourned else None)
