"""The supervisor's duty of sending each schedule's job when its tick comes."""

import time

from redis_tasks.broker.connection.client import backoff
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.tasks.schedules import Schedule
from redis_tasks.worker.common.logs import ErrorThrottle

_MAX_PAUSE = 60.0  # Redis's clock may be set, or its data lost


class Scheduler:
    def __init__(self, schedules: list[Schedule]) -> None:
        self._schedules = schedules
        self._due = {schedule.name: 0.0 for schedule in schedules}
        self._problems = {name: ErrorThrottle(f"schedule {name}") for name in self._due}

    def __call__(self) -> float:
        for schedule in self._schedules:
            if self._due[schedule.name] <= time.monotonic():
                self._due[schedule.name] = self._advance(schedule) + time.monotonic()
        return max(0.0, min(self._due.values()) - time.monotonic())

    def _advance(self, schedule: Schedule) -> float:
        errors = self._problems[schedule.name]
        try:
            pause = schedule.advance()
        except Exception as error:
            errors.report(error, expected=isinstance(error, BrokerUnavailable))
            return backoff(errors.count + 2, 5)
        errors.clear()
        return min(pause, _MAX_PAUSE)
