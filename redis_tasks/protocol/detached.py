"""Stores large arguments beside their job, because Redis hashes every byte that enters a script."""

from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import NEWEST_VERSION, Unreadable, amend, decode

MARK = b'"detached":'  # a job without these bytes has its arguments in it
_ARGS = b',"args":'


def detach(job: OutgoingJob) -> tuple[bytes, memoryview]:
    """Return the job without its arguments, and the arguments. This process has encoded the job."""
    body = job.body
    start, end = body.find(_ARGS), body.rfind(b',"id":"%b"' % job.id.encode())
    if not 0 < start < end:  # the job has no arguments, and is large for another reason
        return body, memoryview(b"")
    arguments = memoryview(body)[start + len(_ARGS) : end]
    return amend(body[:start] + body[end:], v=NEWEST_VERSION, detached=len(arguments)), arguments


def key_of(body: bytes) -> str | None:
    """Return the name of the key with the job's arguments, or None if they are in the job."""
    try:
        job = decode(body) if MARK in body else None
    except Unreadable:
        return None
    return f"args:{job.id}" if job and job.detached else None
