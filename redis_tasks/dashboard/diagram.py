"""Lays out a workflow's steps in stages, from left to right, for workflow.html to draw."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from redis_tasks.admin import JobInfo

BOX_WIDTH, BOX_HEIGHT = 196, 56
MOST_STAGES = 20
_GAP_X, _GAP_Y, _MARGIN = 38, 14, 18
_MOST_ALIKE = 3  # more steps of one task in a stage than this share a box
_MOST_BOXES = 6  # in a stage

# A box that holds several steps takes the first of these states that any of them has.
URGENCY = ("dead", "failed", "running", "ready", "scheduled", "deleted", "cancelled", "succeeded")


@dataclass(frozen=True, slots=True)
class Box:
    steps: list[JobInfo]
    stage: int
    x: int
    y: int

    @property
    def tasks(self) -> list[str]:
        return sorted({step.task for step in self.steps})

    @property
    def states(self) -> list[tuple[str, int]]:
        """How many of the steps are in each state, the most urgent first."""
        counts = Counter(step.state for step in self.steps)
        return [(state, counts[state]) for state in URGENCY if counts[state]]


@dataclass(frozen=True, slots=True)
class Diagram:
    boxes: list[Box]
    arrows: list[str]  # SVG paths
    width: int
    height: int


def stages_of(steps: Sequence[JobInfo]) -> dict[str, int]:
    """Return each step's stage by id. A step's stage is one more than any that it waits for."""
    by_id = {step.id: step for step in steps}
    waits = Counter(later for step in by_id.values() for later in step.successors)
    stages = dict.fromkeys(by_id, 1)
    free = [step for step in by_id.values() if not waits[step.id]]
    for step in free:  # the list grows as the loop runs
        for later in filter(by_id.__contains__, step.successors):
            stages[later] = max(stages[later], stages[step.id] + 1)
            waits[later] -= 1
            if not waits[later]:
                free.append(by_id[later])
    return stages


def draw(steps: Iterable[JobInfo], stages: dict[str, int], around: int) -> Diagram:
    """Return the diagram of up to MOST_STAGES stages, which include the stage `around`."""
    first = max(1, min(around - 2, max(stages.values()) - MOST_STAGES + 1))
    by_stage = defaultdict(list)
    for step in steps:
        if first <= stages[step.id] < first + MOST_STAGES:
            by_stage[stages[step.id]].append(step)
    columns = {stage: _bundles(members) for stage, members in sorted(by_stage.items())}
    tallest = max(map(len, columns.values()))

    boxes: list[Box] = []
    pull: dict[str, int] = {}  # by id, the height of a box that the step waits for
    for stage, bundles in columns.items():
        # Each box goes level with those that it waits for, so that few arrows cross.
        bundles.sort(key=lambda bundle: pull.get(bundle[0].id, 0))
        x = _MARGIN + (stage - first) * (BOX_WIDTH + _GAP_X)
        for row, bundle in enumerate(bundles):
            y = _MARGIN + (2 * row + tallest - len(bundles)) * (BOX_HEIGHT + _GAP_Y) // 2
            boxes.append(Box(bundle, stage, x, y))
            pull |= {later: y for step in bundle for later in step.successors}
    height = 2 * _MARGIN + tallest * (BOX_HEIGHT + _GAP_Y) - _GAP_Y
    return Diagram(boxes, _arrows(boxes), boxes[-1].x + BOX_WIDTH + _MARGIN, height)


def _bundles(steps: list[JobInfo]) -> list[list[JobInfo]]:
    """Split a stage's steps into the lists that get one box each."""
    by_task = defaultdict(list)
    for step in steps:
        by_task[step.task].append(step)
    bundles = []
    for alike in by_task.values():
        bundles += [alike] if len(alike) > _MOST_ALIKE else [[step] for step in alike]
    if len(bundles) <= _MOST_BOXES:
        return bundles
    return list(by_task.values()) if len(by_task) <= _MOST_BOXES else [steps]


def _arrows(boxes: list[Box]) -> list[str]:
    box_of = {step.id: number for number, box in enumerate(boxes) for step in box.steps}
    pairs = {
        (number, box_of[later])
        for number, box in enumerate(boxes)
        for step in box.steps
        for later in step.successors
        if later in box_of
    }
    return [_path(boxes[start], boxes[end], boxes) for start, end in sorted(pairs)]


def _path(start: Box, end: Box, boxes: list[Box]) -> str:
    def curve_to(x: int, y: int, from_y: int) -> str:
        middle = x - _GAP_X // 2
        return f"C{middle} {from_y} {middle} {y} {x} {y}"

    y = start.y + BOX_HEIGHT // 2
    path = f"M{start.x + BOX_WIDTH} {y}"
    # An arrow that skips a stage goes round any box in its way, and never behind one.
    for stage in range(start.stage + 1, end.stage):
        column = [box for box in boxes if box.stage == stage]
        hit = next((box for box in column if box.y - 3 < y < box.y + BOX_HEIGHT + 3), None)
        lane = hit.y + BOX_HEIGHT + _GAP_Y // 2 if hit else y
        path += f"{curve_to(column[0].x, lane, y)}h{BOX_WIDTH}"
        y = lane
    return path + curve_to(end.x, end.y + BOX_HEIGHT // 2, y)
