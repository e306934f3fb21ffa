import pytest

from redis_tasks.dashboard.formats import amount, duration, percent, short_number


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.0002, "<1 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (2.54, "2.5 s"),
        (59.7, "1 min"),
        (125, "2 min 5 s"),
        (3605, "1 h"),
        (90_000, "1 d 1 h"),
    ],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_short_numbers():
    assert [*map(short_number, (0, 999, 1000, 12_345, 2e6))] == ["0", "999", "1k", "12.3k", "2M"]


def test_amounts_keep_their_fractions():
    assert [*map(amount, (0, 0.27, 10, 1200.5))] == ["0", "0.27", "10", "1,200.5"]


def test_only_none_and_all_round_to_the_ends():
    assert [*map(percent, (0, 0.001, 0.27, 0.999, 1))] == ["0%", "<1%", "27%", "99%", "100%"]
