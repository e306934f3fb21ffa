"""Redis 7.2 turns a round number from Lua into text such as "1e+8", which commands refuse."""

import pytest

from tests.support.job_control import assert_nothing_left
from tests.support.sources import program

# Makes any server do the same: every script begins by replacing `redis.call`.
AS_IN_7_2 = program(__file__, "numbers_as_in_7_2")


@pytest.mark.parametrize(
    "options",
    [
        "result_ttl=100_000",
        "rate_limit='1000/9999d', result_ttl=60",
        "debounce=0.01, result_ttl=100_000",
        "unique=True, expires=100_000, result_ttl=100_000",
    ],
)
def test_large_numbers_reach_commands_as_digits(project, redis_server, options):
    source = f"""
        @task({options})
        def answer() -> int:
            return 42
    """
    app = project(source, config=AS_IN_7_2)
    worker = app.worker()
    assert app.run("answer.delay().result(20)") == 42
    assert worker.stop() == 0
    assert "WARNING" not in worker.stderr
    assert_nothing_left(redis_server)
