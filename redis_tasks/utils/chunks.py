"""Splits a stream of items into lists that are limited by count and by bytes."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def chunked(sized: Iterable[tuple[T, int]], max_items: int, max_bytes: int) -> Iterator[list[T]]:
    """Yield the items of (item, size) pairs in order. An oversized item gets a list to itself."""
    chunk: list[T] = []
    total = 0
    for item, size in sized:
        total += size
        if (total > max_bytes and chunk) or len(chunk) == max_items:
            yield chunk
            chunk, total = [], size
        chunk.append(item)
    if chunk:
        yield chunk
