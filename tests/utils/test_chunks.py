"""Splitting items into lists by count and by bytes."""

import itertools

import pytest

from redis_tasks.utils.chunks import chunked


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        pytest.param([], [], id="no items"),
        pytest.param([1] * 7, [[1, 1, 1], [1, 1, 1], [1]], id="the count is the limit"),
        pytest.param([4, 6, 1], [[4, 6], [1]], id="an exact fit stays together"),
        pytest.param([6, 5, 5, 1], [[6], [5, 5], [1]], id="the bytes are the limit"),
        pytest.param([1, 1, 1, 9, 2], [[1, 1, 1], [9], [2]], id="a new list counts its first item"),
        pytest.param([11, 1], [[11], [1]], id="an oversized item comes first"),
        pytest.param([1, 11, 11, 0], [[1], [11], [11], [0]], id="oversized items go alone"),
    ],
)
def test_each_list_is_as_long_as_the_limits_allow(sizes, expected):
    assert list(chunked(zip(sizes, sizes, strict=True), max_items=3, max_bytes=10)) == expected


def test_it_keeps_the_order_and_reads_only_one_item_ahead():
    numbers = itertools.count()
    chunks = chunked(((number, 1) for number in numbers), max_items=2, max_bytes=10)
    assert [next(chunks), next(chunks)] == [[0, 1], [2, 3]]
    assert next(numbers) == 5
