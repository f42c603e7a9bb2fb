import asyncio

from nodesmith.api.kinds import HOST, Key
from nodesmith.runtime.queue import Lane, WorkQueue

A, B, C = (Key(HOST, "default", name) for name in "abc")


async def is_blocked(queue):
    taking = asyncio.create_task(queue.take())
    await asyncio.sleep(0)
    return taking.cancel()


async def test_an_edit_overtakes_bulk_work_and_repeats_coalesce():
    queue = WorkQueue(bulk_beside_edits=2)
    for key in (A, B, C, A):
        queue.add(key, Lane.BULK)
    queue.add(C, Lane.EDIT)
    assert [await queue.take() for _ in range(3)] == [C, A, B]
    assert await is_blocked(queue)


async def test_a_name_is_never_worked_on_twice_at_once_and_no_wake_is_lost():
    queue = WorkQueue()
    queue.add(A, Lane.EDIT)
    await queue.take()
    queue.add(A, Lane.EDIT)
    assert await is_blocked(queue)
    queue.done(A)
    assert await queue.take() == A


async def test_a_stream_of_edits_does_not_starve_bulk_work():
    queue = WorkQueue()
    queue.add(B, Lane.BULK)
    taken = []
    for _ in range(10):
        queue.add(A, Lane.EDIT)
        taken.append(await queue.take())
        queue.done(taken[-1])
    assert B in taken


async def test_a_held_name_lets_others_by_and_then_runs():
    queue = WorkQueue()
    queue.add(A, Lane.EDIT)
    queue.hold(A, 0.05)
    queue.add(B, Lane.BULK)
    assert [await queue.take(), await queue.take()] == [B, A]


async def test_a_timer_is_not_pending_work_until_it_fires():
    queue = WorkQueue()
    queue.add_later(A, 0.01)
    assert len(queue) == 0
    assert await queue.take() == A


async def test_a_routine_check_is_no_news_until_something_else_wakes_its_name():
    queue = WorkQueue()
    queue.add_later(A, 0, routine=True)
    assert await queue.take() == A
    assert len(queue) == 1 and not queue.has_news
    queue.add(A, Lane.OBSERVATION)
    queue.done(A)
    assert queue.has_news
    queue.done(await queue.take())
    queue.add_later(A, 0)
    assert await queue.take() == A and queue.has_news


async def test_bulk_work_gets_few_workers_while_an_edit_is_due():
    queue = WorkQueue(bulk_beside_edits=1)
    queue.hold(C, 0.01)
    for key, lane in ((A, Lane.BULK), (B, Lane.BULK), (C, Lane.EDIT)):
        queue.add(key, lane)
    assert [await queue.take(), await queue.take()] == [A, C]
    waiting = asyncio.create_task(queue.take())
    assert await is_blocked(queue)
    queue.done(C)
    assert await waiting == B


async def test_each_name_wakes_a_waiting_worker():
    queue = WorkQueue()
    takers = [asyncio.create_task(queue.take()) for _ in range(3)]
    assert await is_blocked(queue)
    for key in (A, B, C):
        queue.add(key, Lane.BULK)
    assert await asyncio.gather(*takers) == [A, B, C]
