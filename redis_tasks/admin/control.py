"""Changes what will run: cancels jobs, and pauses queues."""

from redis_tasks.admin.listing import job, locate
from redis_tasks.admin.overview import inspector_for
from redis_tasks.errors import NotTracked
from redis_tasks.tasks.handle import get_job


def cancel(id: str) -> bool:
    """Cancel a job in any state. Return False if the job is known to have ended."""
    try:
        return get_job(locate(id, None)[0]).cancel()
    except NotTracked:
        if found := job(id):  # a sender in another language chose this id
            return inspector_for(found.queue).cancel(found.id)
        raise


def pause(queue: str) -> None:
    """Stop workers from starting the queue's jobs. The queue still accepts new jobs."""
    inspector_for(queue).set_paused(True)


def resume(queue: str) -> None:
    """Let workers start the queue's jobs again."""
    inspector_for(queue).set_paused(False)
