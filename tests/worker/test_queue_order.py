"""The order in which a child serves its queues."""

from redis_tasks.worker.child.queue_order import QueueOrder


def order_of(names, strict=False):
    order = QueueOrder(strict)
    for name in names:
        order.add(name)
    return order


def test_a_turn_begins_after_the_queue_that_was_served_last():
    order = order_of("abc")
    assert order.begin_turn(3) == list("abc")
    order.note_served("a", has_more=True)
    order.note_served("b", has_more=False)
    assert order.begin_turn(3) == list("cab")


def test_a_turn_that_serves_nothing_keeps_the_order():
    order = order_of("abc")
    order.begin_turn(3)
    order.note_served("a", has_more=True)
    assert order.begin_turn(3) == order.begin_turn(3) == list("bca")


def test_each_claim_leaves_fewer_queues_to_share_the_slots():
    order = order_of("abc")
    order.begin_turn(2)
    assert order.sharing == 2
    order.note_served("a", has_more=True)
    assert order.sharing == 1


def test_strict_order_never_changes():
    order = order_of("abc", strict=True)
    order.begin_turn(3)
    order.note_served("a", has_more=False)
    assert order.begin_turn(3) == list("abc")


def test_in_strict_order_a_queue_with_more_jobs_shuts_out_the_rest_for_one_turn():
    order = order_of("abc", strict=True)
    order.begin_turn(3)
    order.note_served("a", has_more=False)
    assert order.sharing == 1
    order.note_served("b", has_more=True)
    assert order.sharing == 0
    order.begin_turn(3)
    assert order.sharing == 1


def test_a_list_that_another_thread_is_reading_does_not_change():
    order = order_of("ab")
    seen = order.begin_turn(2)
    order.note_served("a", has_more=True)
    order.add("c")
    assert order.begin_turn(3) == list("bca")
    assert seen == list("ab")
