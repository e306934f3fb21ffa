from celery.utils.saferepr import saferepr
from hypothesis import given
from hypothesis import strategies as st

from redis_tasks.celery.shortcuts import plain_repr

VALUES = st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.floats()


@given(
    st.lists(VALUES) | st.lists(VALUES).map(tuple) | st.dictionaries(st.text(max_size=4), VALUES)
)
def test_a_plain_repr_is_celerys_own(arguments):
    assert plain_repr(arguments) in (None, saferepr(arguments, 1024))


def test_usual_arguments_have_a_plain_repr():
    assert (plain_repr((7, "Ada")), plain_repr({})) == ("(7, 'Ada')", "{}")


def test_the_apps_own_messages_and_rpc_results_still_go_through_its_broker(
    celery_shop, start_redis
):
    broker = start_redis()
    app = celery_shop(conf={"broker_url": broker.url, "result_backend": "rpc://"})
    app.worker()
    app.run("""
        with celery_app.producer_or_acquire() as producer:
            producer.publish({"note": 1}, routing_key="notes")
            assert producer.connection.connected
    """)
    assert broker.client.llen("notes") == 1
    assert app.run("add.delay(1, 2).get(30)") == 3
