"""`chain` and `group`. Every step is sent at once, and waits in Redis for the steps before it."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis_tasks.app.application import current_app
from redis_tasks.config.options import Named, failure_task_name
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol.commands import MAX_BATCH_JOBS
from redis_tasks.protocol.message import (
    FORMAT_VERSION,
    NEWEST_VERSION,
    FailureCallback,
    Successor,
    WorkflowInfo,
    new_id,
)
from redis_tasks.tasks.enqueue import Call
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.results import failure_callback_for
from redis_tasks.utils import validators
from redis_tasks.utils.clock import now_ms

# This limits the links between two consecutive groups, where each step of the second waits for
# every step of the first.
_MAX_PAIRS = 100_000


@dataclass(slots=True)
class _Step:
    """One call of a workflow, with its job id and its links to other steps."""

    call: Call[Any]
    id: str
    before: "_Stage"
    failure_callbacks: tuple[FailureCallback, ...]
    successors: list[Successor] = field(default_factory=list)
    fallbacks: tuple[Successor, ...] | None = None  # only a group with `allow_failures` sets it


class _Stage(NamedTuple):
    """The steps that the next one waits for, and how it gets their results."""

    steps: list[Any]  # for a group, this nests its members' lists until a step follows it
    size: int  # how many steps that is
    results: int  # how many results the next step gets
    gathers: bool  # whether it gets them as a list


_Part = tuple["Call[Any] | Workflow", _Stage, tuple[FailureCallback, ...]]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Workflow:
    """Calls and other workflows, which run in order or side by side.

    A loop can nest workflows to any depth, so no code here recurses.
    """

    parts: tuple["Call[Any] | Workflow", ...]
    side_by_side: bool
    on_failure: str | None = None
    allow_failures: bool = False

    def __repr__(self) -> str:
        count = sum(isinstance(part, Call) for part in self._outline())
        return f"<Workflow of {count} step{'s' * (count != 1)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workflow) and self._outline() == other._outline()

    def __hash__(self) -> int:
        return hash(self._outline())

    def _outline(self) -> tuple[object, ...]:
        """Return the calls and the shape of each nested workflow, in one flat tuple."""
        outline: list[object] = []
        pending: list[Call[Any] | Workflow] = [self]
        while pending:
            if isinstance(part := pending.pop(), Call):
                outline.append(part)
            else:
                shape = len(part.parts), part.side_by_side, part.on_failure, part.allow_failures
                outline.append(shape)
                pending += part.parts
        return tuple(outline)

    def delay(self) -> Job[Any]:
        """Send every step, and return the last one's job."""
        steps = _lay_out(self)
        if not steps:
            return Job(new_id(current_app().settings.task_defaults.get("queue", "default")), False)
        plans = {step.call.plan for step in steps}
        if len({plan.transaction for plan in plans}) > 1:
            raise ConfigurationError(
                "a workflow's steps must agree on database, session and on_commit"
            )
        now, last = now_ms(), steps[-1]
        version = NEWEST_VERSION if any(step.fallbacks for step in steps) else FORMAT_VERSION
        queues = tuple({plan.options.queue for plan in plans})
        info = WorkflowInfo(last.id, len(steps), now, queues) if len(steps) > 1 else None
        jobs = [
            step.call.plan.build_routed(
                step.call.args,
                now,
                step.id,
                step.call.plan.context(step.call.carried),
                after=len(step.before.steps),
                version=version,
                successors=tuple(step.successors),
                fallbacks=step.fallbacks or (),
                inputs=step.before.results,
                gathers=step.before.gathers,
                failure_callbacks=step.failure_callbacks,
                workflow=info,
            )
            for step in steps
        ]
        last.call.plan.app.send(jobs, last.call.plan.options)
        return Job(last.id, last.call.plan.tracked)

    async def adelay(self) -> Job[Any]:
        return await current_app().framework.offload(self.delay)


def chain(*steps: Call[Any] | Workflow, on_failure: Named | str | None = None) -> Workflow:
    """Run the steps in order. Each can read the result of the one before."""
    return Workflow(_checked("chain", steps), False, _callback_name("chain", on_failure))


def group(
    calls: Iterable[Call[Any] | Workflow],
    then: Call[Any] | Workflow | None = None,
    *,
    on_failure: Named | str | None = None,
    allow_failures: bool = False,
) -> Workflow:
    """Run the calls side by side, and `then` once all have succeeded, or have ended if allowed."""
    try:
        allow_failures = validators.switch(allow_failures)
    except ValueError as error:
        raise ConfigurationError(f"group(): allow_failures: {error}") from None
    if isinstance(calls, Call | Workflow):
        raise InvalidArguments("group() takes its calls in a list: group([a, b], then=c).")
    members = Workflow(_checked("group", calls), True, allow_failures=allow_failures)
    parts = (members, *_checked("group", [] if then is None else [then]))
    return Workflow(parts, False, _callback_name("group", on_failure))


def _checked(caller: str, given: Iterable[Any]) -> tuple[Call[Any] | Workflow, ...]:
    parts = tuple(given)
    for part in parts:
        if not isinstance(part, Call | Workflow):
            advice = "Pass task.prepare(...)" + ", one by one" * isinstance(part, Iterable)
            raise InvalidArguments(f"{caller}() takes calls, not {type(part).__name__}. {advice}.")
        if isinstance(part, Call) and (part.plan.options.merges or part.plan.idempotency_key):
            reason = (
                "unique, debounce or an idempotency key could merge it into a job that isn't one"
            )
            raise InvalidArguments(f"{caller}(): {part.plan.task} can't be a step: {reason}.")
    return parts


def _callback_name(caller: str, on_failure: Named | str | None) -> str | None:
    try:
        return None if on_failure is None else failure_task_name(on_failure)
    except ValueError as error:
        raise ConfigurationError(f"{caller}(): on_failure: {error}") from None


def _lay_out(workflow: Workflow) -> list[_Step]:
    """Return the workflow's steps in order, each linked to the steps that wait for it."""
    steps: list[_Step] = []
    walks = [(_walk(workflow, _Stage([], 0, 0, False), ()), workflow, 0)]
    tolerant: list[slice] = []  # the steps of each group with `allow_failures`, inner ones first
    stage: Any = None
    while walks:
        try:
            part, before, failure_callbacks = walks[-1][0].send(stage)
        except StopIteration as end:
            _, ended, first = walks.pop()
            tolerant += [slice(first, len(steps))] * ended.allow_failures
            stage = end.value
            continue
        if isinstance(part, Call):
            steps.append(_step_after(before, part, failure_callbacks))
            stage = _Stage([steps[-1]], 1, 1, False)
        else:
            walks.append((_walk(part, before, failure_callbacks), part, len(steps)))
            stage = None
    for members in tolerant:
        _set_fallbacks(steps[members])
    return steps


def _set_fallbacks(members: list[_Step]) -> None:
    """Link each of a group's steps to the inputs after the group that its failure would hold up."""
    reached: dict[str, tuple[Successor, ...]] = {}
    for step in reversed(members):
        links = (link for each in step.successors for link in reached.get(each.id, (each,)))
        reached[step.id] = tuple(dict.fromkeys(links))
        if len(reached[step.id]) > MAX_BATCH_JOBS:
            raise InvalidArguments(
                f"with allow_failures, at most {MAX_BATCH_JOBS} of a group's results can depend "
                f"on {step.call.plan.task}. Give that member a `then` of its own."
            )
        if step.fallbacks is None:  # otherwise an inner group takes its failure
            step.fallbacks = reached[step.id]


def _walk(
    workflow: Workflow, before: _Stage, failure_callbacks: tuple[FailureCallback, ...]
) -> Generator[_Part, _Stage, _Stage]:
    """Yield each part to `_lay_out`, which sends back that part's last stage.

    Return the stage that a step after the whole workflow would wait for.
    """
    if workflow.on_failure:
        callback = failure_callback_for(workflow.on_failure, "default")
        failure_callbacks = (*failure_callbacks, callback)
    if not workflow.side_by_side:
        for part in workflow.parts:
            before = yield part, before, failure_callbacks
        return before
    last, size = [], 0
    for part in workflow.parts:
        stage = yield part, before, failure_callbacks
        if stage.steps is not before.steps:
            last.append(stage.steps)
            size += stage.size
    return _Stage(last or before.steps, size or before.size, size, True)


def _step_after(
    before: _Stage, call: Call[Any], failure_callbacks: tuple[FailureCallback, ...]
) -> _Step:
    """Return a new step, and make it a successor of each step in `before`."""
    step = _Step(call, new_id(call.plan.options.queue), before, failure_callbacks)
    _flatten(before.steps)
    for position, earlier in enumerate(before.steps, 1):
        earlier.successors.append(Successor(step.id, position))
        if len(earlier.successors) > MAX_BATCH_JOBS:
            raise InvalidArguments(
                f"at most {MAX_BATCH_JOBS} steps can wait for {earlier.call.plan.task}. "
                "Let that task send the group itself."
            )
    _check_pairs(before)
    return step


def _flatten(nested: list[Any]) -> None:
    """Flatten nested lists in place, keeping their order."""
    pending = nested[::-1]
    nested.clear()
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += reversed(item)
        else:
            nested.append(item)


def _check_pairs(before: _Stage) -> None:
    followers = len(before.steps[0].successors) if before.steps else 0
    if followers > 1 and followers * len(before.steps) > _MAX_PAIRS:
        raise InvalidArguments(
            f"a group of {len(before.steps)} can't be followed directly by so large a group: "
            f"that is over {_MAX_PAIRS} pairs of steps. Put a single step between them."
        )
