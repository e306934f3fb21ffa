"""`chain` and `group`. Every step is sent at once, and waits in Redis for the ones before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis_tasks.broker.messages import MOST_JOBS
from redis_tasks.envelope import Alarm, Successor, new_id, now_ms
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.integration import current
from redis_tasks.job import Job
from redis_tasks.options import Named, task_name
from redis_tasks.outcomes import alarm_for
from redis_tasks.sending import Call

_MOST_PAIRS = 100_000  # between two groups, where each step waits for each of the other's


@dataclass(slots=True)
class _Step:
    call: Call[Any]
    id: str
    before: "_Stage"
    alarms: tuple[Alarm, ...]
    successors: list[Successor] = field(default_factory=list)


class _Stage(NamedTuple):
    """The steps that the next one waits for, and how it gets their results."""

    steps: list[_Step]
    results: int
    gathers: bool


@dataclass(frozen=True, slots=True)
class Workflow:
    """Calls and other workflows, which run in order or side by side."""

    parts: tuple["Call[Any] | Workflow", ...]
    side_by_side: bool
    on_failure: str | None = None

    def delay(self) -> Job[Any]:
        """Send every step, and return the last one's job."""
        steps: list[_Step] = []
        _lay_out(self, _Stage([], 0, False), (), steps)
        if not steps:
            return Job(new_id(current().settings.task_defaults.get("queue", "default")), False)
        plans = {step.call.plan for step in steps}
        if len({(p.integration, p.options.database, p.options.on_commit) for p in plans}) > 1:
            raise ConfigurationError("a workflow's steps must agree on database and on_commit")
        now, last = now_ms(), steps[-1]
        parcels = [
            step.call.plan.routed(
                step.call.args,
                now,
                step.id,
                after=len(step.before.steps),
                successors=tuple(step.successors),
                inputs=step.before.results,
                gathers=step.before.gathers,
                alarms=step.alarms,
            )
            for step in steps
        ]
        last.call.plan.integration.send(parcels, last.call.plan.options)
        return Job(last.id, last.call.plan.tracked)

    async def adelay(self) -> Job[Any]:
        return await current().offload(self.delay)


def chain(*steps: Call[Any] | Workflow, on_failure: Named | str | None = None) -> Workflow:
    """Run the steps in order. Each can read the result of the one before."""
    return Workflow(_checked("chain", steps), False, _handler("chain", on_failure))


def group(
    calls: Iterable[Call[Any] | Workflow],
    then: Call[Any] | Workflow | None = None,
    *,
    on_failure: Named | str | None = None,
) -> Workflow:
    """Run the calls side by side, and `then` once all have succeeded."""
    if isinstance(calls, Call | Workflow):
        raise InvalidArguments("group() takes its calls in a list: group([a, b], then=c).")
    members = Workflow(_checked("group", calls), True)
    parts = (members, *_checked("group", [] if then is None else [then]))
    return Workflow(parts, False, _handler("group", on_failure))


def _checked(kind: str, given: Iterable[Any]) -> tuple[Call[Any] | Workflow, ...]:
    parts = tuple(given)
    for part in parts:
        if not isinstance(part, Call | Workflow):
            advice = "Pass task.prepare(...)" + ", one by one" * isinstance(part, Iterable)
            raise InvalidArguments(f"{kind}() takes calls, not {type(part).__name__}. {advice}.")
        if isinstance(part, Call) and part.plan.options.merges:
            reason = "unique or debounce could merge it into a job that isn't one"
            raise InvalidArguments(f"{kind}(): {part.plan.task} can't be a step: {reason}.")
    return parts


def _handler(kind: str, on_failure: Named | str | None) -> str | None:
    try:
        return None if on_failure is None else task_name(on_failure)
    except ValueError as error:
        raise ConfigurationError(f"{kind}(): on_failure: {error}") from None


def _lay_out(
    part: Call[Any] | Workflow, before: _Stage, alarms: tuple[Alarm, ...], steps: list[_Step]
) -> _Stage:
    """Add the part's steps to `steps`, and return what a step after it waits for."""
    if isinstance(part, Call):
        steps.append(step := _Step(part, new_id(part.plan.options.queue), before, alarms))
        for position, earlier in enumerate(before.steps, 1):
            earlier.successors.append(Successor(step.id, position))
            if len(earlier.successors) > MOST_JOBS:
                raise InvalidArguments(
                    f"at most {MOST_JOBS} steps can wait for {earlier.call.plan.task}. "
                    "Let that task send the group itself."
                )
        _check_pairs(before)
        return _Stage([step], 1, False)
    if part.on_failure:
        alarms = (*alarms, alarm_for(part.on_failure, "default"))
    if not part.side_by_side:
        for inner in part.parts:
            before = _lay_out(inner, before, alarms, steps)
        return before
    stages = [_lay_out(inner, before, alarms, steps) for inner in part.parts]
    last = [step for stage in stages if stage.steps is not before.steps for step in stage.steps]
    return _Stage(last or before.steps, len(last), True)


def _check_pairs(before: _Stage) -> None:
    followers = len(before.steps[0].successors) if before.steps else 0
    if followers > 1 and followers * len(before.steps) > _MOST_PAIRS:
        raise InvalidArguments(
            f"a group of {len(before.steps)} can't be followed directly by so large a group: "
            f"that is over {_MOST_PAIRS} pairs of steps. Put a single step between them."
        )
