"""The changes that an operator can make. A GET asks for confirmation, and only a POST acts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from redis_tasks import admin
from redis_tasks.dashboard.changes import bulk, common, jobs, queues, schedules
from redis_tasks.dashboard.web import Request, Response


class Change(NamedTuple):
    """The handlers of one change: `make` for the POST, and `confirm` for the GET."""

    make: Callable[[Request], Response]
    # A change that is easily undone has no confirmation.
    confirm: Callable[[Request], Response] = common.turn_back


CHANGES = {
    "retry": Change(partial(jobs.change_dead, admin.retry), jobs.confirm_dead),
    "delete": Change(partial(jobs.change_dead, admin.delete), jobs.confirm_dead),
    "cancel": Change(jobs.cancel, jobs.confirm_cancel),
    "retry-all": Change(partial(bulk.change_dead, admin.retry), bulk.confirm_dead),
    "delete-all": Change(partial(bulk.change_dead, admin.delete), bulk.confirm_dead),
    "purge": Change(bulk.purge, bulk.confirm_purge),
    "pause": Change(partial(queues.switch, admin.pause)),
    "resume": Change(partial(queues.switch, admin.resume)),
    "run": Change(schedules.run, schedules.confirm),
    "add-schedule": Change(schedules.add, schedules.show_form),
    "remove-schedule": Change(schedules.remove, schedules.confirm),
    "pause-schedule": Change(partial(schedules.switch, admin.pause_schedule)),
    "resume-schedule": Change(partial(schedules.switch, admin.resume_schedule)),
}
