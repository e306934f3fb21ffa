"""Encodes and decodes the results and failures of jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw, Struct

from redis_tasks.errors import InvalidArguments, JobFailed
from redis_tasks.protocol.message import Error, FailureCallback, JobMessage, encode, new_id
from redis_tasks.serialization import Codec, SerializationError, SizeLimit, codec_for
from redis_tasks.tasks.registry import find_task
from redis_tasks.tasks.signature import Signature, show

StepFunction = Callable[..., Any]

_ANY = codec_for(Any)


@dataclass(frozen=True, slots=True)
class Failure:
    """How a job has failed. `type` is the name of the exception's class."""

    job_id: str
    task: str
    args: dict[str, Any]
    type: str
    message: str


class _Report(Struct):
    """The stored form of a `Failure`."""

    job_id: str
    task: str
    args: Raw
    type: str
    message: str


class _Outcome(Struct, omit_defaults=True):
    """A stored result or error."""

    task: str = ""  # the task whose return annotation the value follows
    value: Any = None
    error: tuple[str, str] | None = None
    failure: _Report | None = None  # it stands for a member of a group with `allow_failures`
    typed: bool = False  # the value is a step's, and follows its function's return annotation


_decode_outcome = msgspec.json.Decoder(_Outcome).decode


def write_result(
    value: Any, limit: int, subject: str, task: str = "", step: StepFunction | None = None
) -> bytes:
    """Encode a result. Raise InvalidArguments if it wouldn't be read back unchanged."""
    try:
        dumped = _codec(task, step).dump(value, SizeLimit(limit))
        written = encode(_Outcome(task, dumped, typed=step is not None))
        SizeLimit(limit).spend(len(written))
    except (SerializationError, UnicodeError, RecursionError) as error:
        where = getattr(error, "path", "")[:120]
        raise InvalidArguments(f"{subject}{where} can't be stored: {error}.") from None
    return written


def write_error(kind: str, message: str) -> bytes:
    return encode(_Outcome(error=(kind, message)))


def read_result(written: bytes, step: StepFunction | None = None) -> Any:
    """Decode a stored result. Raise JobFailed if an error was stored instead."""
    outcome = _decode_outcome(written)
    if outcome.error:
        raise JobFailed(*outcome.error)
    if outcome.failure:
        return _to_failure(outcome.failure)
    try:
        return _codec(outcome.task, step if outcome.typed else None).load(outcome.value)
    except (SerializationError, ValueError, TypeError, LookupError) as error:
        subject = outcome.task or "a step"
        reason = f"the result of {subject} doesn't fit its annotation here: {error}"
        raise JobFailed("InvalidResult", reason) from None


def write_step_error(error: Exception) -> bytes:
    return write_error(type(error).__name__, str(error).encode(errors="replace").decode())


def read_step(written: bytes, step: StepFunction) -> Any:
    """Return a step's saved result. If the result couldn't be stored, raise that error again."""
    try:
        return read_result(written, step)
    except JobFailed as failure:
        if failure.type == InvalidArguments.__name__:
            raise InvalidArguments(failure.message) from None
        raise


def failure_callback_for(task: str, otherwise: str) -> FailureCallback:
    """Return a failure callback on the task's queue, or on `otherwise` if the task is unknown."""
    registered = find_task(task)
    return FailureCallback(task, new_id(registered.options.queue if registered else otherwise))


def write_failure(job: JobMessage, task: str, error: Error) -> Raw:
    """Return the report of an error. It is both a failure callback's arguments and a result."""
    return Raw(encode({"failure": _Report(job.id, task, job.args, error.type, error.message)}))


def read_failure(args: Raw) -> Failure:
    try:
        report = msgspec.json.decode(args, type=dict[str, _Report])["failure"]
    except (ValueError, KeyError) as error:
        raise InvalidArguments(f"not the report of a failure: {error}") from None
    return _to_failure(report)


def _to_failure(report: _Report) -> Failure:
    failed_args = read_args(report.task, report.args)
    return Failure(report.job_id, report.task, failed_args, report.type, report.message)


def read_args(task: str, args: Raw) -> dict[str, Any]:
    """Return the arguments as the task would get them, or as stored if they can't be loaded."""
    if registered := find_task(task):
        try:
            return registered.signature.load(args)
        except InvalidArguments:
            pass
    return show(args)


def _codec(task: str, step: StepFunction | None) -> Codec:
    if step is not None:
        try:
            return Signature("", step, True).result
        except ValueError:  # a built-in, which has no signature
            return _ANY
    registered = find_task(task)
    return registered.signature.result if registered else _ANY
