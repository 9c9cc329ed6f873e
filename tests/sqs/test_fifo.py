"""FIFO queues: order, and deduplication for five minutes."""

import asyncio

import pytest

from tests.sqs.conftest import Sqs, SqsQueue, bodies, common
from tests.support.service import start


def send(queue, body, id, group="g"):
    return queue.send(body, MessageGroupId=group, MessageDeduplicationId=id)


async def test_an_id_is_remembered_for_five_minutes_and_no_longer(sqs, clock, maintenance):
    queue = await sqs.create("orders.fifo")
    first = await send(queue, "first", "7")
    (message,) = await queue.receive()
    await queue.delete(message)
    assert message["Attributes"]["SequenceNumber"] == first["SequenceNumber"]
    assert (message["Attributes"]["MessageDeduplicationId"], message["Attributes"]["MessageGroupId"]) == ("7", "g")

    clock.advance(240)
    await maintenance()
    repeat = await send(queue, "differs", "7", group="other")
    assert (repeat["MessageId"], repeat["SequenceNumber"]) == (first["MessageId"], first["SequenceNumber"])
    assert await queue.receive() == []

    clock.advance(61)
    assert (await send(queue, "first", "7"))["SequenceNumber"] > first["SequenceNumber"]
    clock.advance(301)
    await maintenance()
    await send(queue, "third", "7", group="other")
    assert bodies(await queue.receive()) == ["first", "third"]


@pytest.mark.databases("sqlite")
async def test_a_queue_made_again_remembers_no_id_of_the_deleted_one(sqs):
    for body in "first", "second", "third":
        queue = await sqs.create("orders.fifo")
        await send(queue, body, "7")
        assert bodies(await queue.receive()) == [body]
        await queue.delete_queue()


@pytest.mark.databases("postgresql", "mysql")
async def test_instances_that_race_on_an_id_store_one_message(sqs, database_url):
    queue = await sqs.create("orders.fifo")
    async with start(database_url) as other:
        both = queue, SqsQueue(Sqs(other.url), queue.url)
        for id in range(10):
            sent = await asyncio.gather(*(send(each, "x", str(id), group=f"g{n}") for n, each in enumerate(both * 2)))
            assert len({each["MessageId"] for each in sent}) == 1

    assert (await queue.attributes())["ApproximateNumberOfMessages"] == "10"


@pytest.mark.databases("sqlite")
async def test_a_group_arrives_in_order_and_content_can_be_the_id(sqs):
    scope = {"ContentBasedDeduplication": "true", "DeduplicationScope": "messageGroup"}
    queue = await sqs.create("orders.fifo", **scope)
    entries = [
        {"Id": str(n), "MessageBody": b, "MessageGroupId": g} for n, (g, b) in enumerate(["a1", "a2", "a1", "b1"])
    ]
    assert len((await queue.send_message_batch(Entries=entries))["Successful"]) == 4

    heads = await queue.receive(ReceiveRequestAttemptId="try")
    assert [(each["Attributes"]["MessageGroupId"], each["Body"]) for each in heads] == [("a", "1"), ("b", "1")]
    assert await queue.receive(ReceiveRequestAttemptId="try") == heads
    assert await queue.receive() == []
    await queue.delete(heads[0])
    (second,) = await queue.receive()
    await queue.delete(second)
    assert (second["Body"], await queue.receive()) == ("2", [])


@pytest.mark.databases("sqlite")
async def test_what_a_fifo_queue_refuses(sqs):
    queue, invalid = await sqs.create("orders.fifo"), common("InvalidParameterValue")
    await send(queue, "x", "1")
    (stale,) = await queue.receive(VisibilityTimeout=0)
    await queue.receive()

    assert await sqs.refusal(queue.delete(stale)) == invalid
    assert await sqs.refusal(queue.send(MessageDeduplicationId="2")) == common("MissingParameter")
    assert await sqs.refusal(queue.send(MessageGroupId="g")) == invalid
    assert await sqs.refusal(queue.send(MessageGroupId="g", MessageDeduplicationId="2", DelaySeconds=1)) == invalid
