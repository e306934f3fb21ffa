"""What Redis 6.2 says differently, played by whichever server the tests have."""

from contextlib import closing

import pytest
from redis.exceptions import OutOfMemoryError, ReadOnlyError

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.url import parse_location

WRAPPERS = {
    "script": "ERR Error running script (call to f_3edf): @user_script:23: @user_script: 23: -",
    "exec": "EXECABORT Transaction discarded because of: ",
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("OOM command not allowed when used memory > 'maxmemory'.", OutOfMemoryError),
        ("READONLY You can't write against a read only replica.", ReadOnlyError),
    ],
)
def test_a_full_or_demoted_server_is_recognized_inside_another_error(
    redis_server, wrapper, said, kind
):
    client = Client(Topology(parse_location(redis_server.url)), 30)
    with closing(client), pytest.raises(kind):
        client.call(b"key", (b"EVAL", b"return redis.error_reply(ARGV[1])", b"0", wrapper + said))
