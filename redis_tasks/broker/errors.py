"""Turns redis-py's errors into ours, so that no code outside `broker/` depends on redis-py."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from redis.exceptions import RedisError, ResponseError

from redis_tasks.errors import BrokerUnavailable

P = ParamSpec("P")
T = TypeVar("T")


class CommandRefused(BrokerUnavailable):
    """Redis is reachable, and has answered a command with an error."""


def translates_errors(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function that calls Redis without the pool raise BrokerUnavailable."""

    @functools.wraps(function)
    def translated(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ResponseError as error:
            raise CommandRefused(str(error)) from error
        except RedisError as error:
            raise BrokerUnavailable(str(error)) from error

    return translated
