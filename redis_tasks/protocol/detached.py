"""Stores large arguments beside their job, because Redis hashes every byte that enters a script."""

from msgspec import Raw
from msgspec.structs import replace

from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import (
    NEWEST_VERSION,
    JobMessage,
    Unreadable,
    amend,
    decode,
    encode,
)

LARGE = 16_000  # arguments of this many bytes are stored beside their job
MARK = b'"detached":'  # a job without these bytes has its arguments in it
_LEFT_OUT = JobMessage("").args  # the encoder omits a field that has its default


def routeless(queue: str, message: JobMessage, arguments: bytes | Raw) -> OutgoingJob:
    """Return a job that goes straight to `ready`. `arguments` are the same as the message's."""
    if len(arguments) < LARGE:
        return OutgoingJob(queue, message.id, encode(message))
    envelope = encode(replace(message, args=_LEFT_OUT))
    return OutgoingJob(queue, message.id, envelope, None, bytes(arguments))


def stub(job: OutgoingJob) -> bytes:
    """Return what stands for the job in its queue."""
    if not job.arguments:
        return job.envelope
    return amend(job.envelope, v=NEWEST_VERSION, detached=len(job.arguments))


def key_of(body: bytes) -> str | None:
    """Return the name of the key with the job's arguments, or None if they are in the job."""
    try:
        job = decode(body) if MARK in body else None
    except Unreadable:
        return None
    return f"args:{job.id}" if job and job.detached else None
