"""Stopping and amending a flow's messages."""

from tests.flows.api import Flow, chain
from tests.support.api import answer, ids
from tests.support.waiting import soon


async def test_a_message_that_was_asked_to_stop_holds_the_next_step_until_it_has(queue, other, clocks, park):
    await queue.send_batch(chain("released", "lapsed", "last"))
    delivery = await queue.claim_one()

    await other.repair("cancel", operation_ids=["released"], leased=True)
    waiting = await park(queue)
    await other.release(delivery)
    assert ids(await soon(waiting)) == ["lapsed"]

    await other.repair("cancel", operation_ids=["lapsed"], leased=True)
    waiting = await park(queue)
    clocks.advance(301)
    assert ids(await soon(waiting)) == ["last"]


async def test_an_amended_message_keeps_its_step(queue, http):
    await queue.send_batch(chain("charge", "ship"))
    await queue.reject(await queue.claim_one())

    answer(await queue.post("amend", operation_id="charge", payload="right"), 204)

    assert await Flow(http).counts() == {0: {"failed": 1}, 1: {"blocked": 1}}
    await Flow(http).repair("redrive")
    [charge] = await queue.claim(2)
    await queue.ack(charge)
    assert (charge["payload"], ids(await queue.claim(wait_seconds=30))) == ("right", ["ship"])
