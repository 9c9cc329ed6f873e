"""Dead-letter queues, the tasks that empty them, and retention."""

import json

import pytest

from tests.sqs.conftest import bodies, common
from tests.support.api import Queue
from tests.support.waiting import until

on_sqlite = pytest.mark.databases("sqlite")


async def pair(sqs, suffix="", count=1):
    dead = await sqs.create(f"dead{suffix}")
    policy = json.dumps({"deadLetterTargetArn": dead.arn, "maxReceiveCount": str(count)})
    return await sqs.create(f"orders{suffix}", RedrivePolicy=policy), dead


async def holding(queue, count):
    async def holds():
        return (await queue.attributes())["ApproximateNumberOfMessages"] == str(count)

    await until(holds)


async def task_of(sqs, dead, **expected):
    async def matching():
        (task,) = (await sqs.list_message_move_tasks(SourceArn=dead.arn))["Results"]
        return expected.items() <= task.items() and task

    return await until(matching)


async def test_a_message_moves_after_its_last_receive_and_a_task_brings_it_back(sqs):
    orders, dead = await pair(sqs, count=2)
    attributes = {"a": {"DataType": "String", "StringValue": "b"}}
    sent = await orders.send(MessageAttributes=attributes, MessageGroupId="acme")
    received = [await orders.receive(VisibilityTimeout=0) for _ in range(3)]
    assert list(map(len, received)) == [1, 1, 0]

    (letter,) = await dead.receive(VisibilityTimeout=0, WaitTimeSeconds=20)
    assert (letter["MessageId"], letter["Body"], letter["MessageAttributes"]) == (
        sent["MessageId"],
        "hello",
        attributes,
    )
    assert letter["Attributes"]["DeadLetterQueueSourceArn"] == orders.arn
    assert letter["Attributes"]["ApproximateReceiveCount"] == "3"
    assert letter["Attributes"]["SentTimestamp"] == received[0][0]["Attributes"]["SentTimestamp"]
    assert (await dead.list_dead_letter_source_queues())["queueUrls"] == [orders.url]

    await sqs.start_message_move_task(SourceArn=dead.arn)
    task = await task_of(sqs, dead, Status="COMPLETED")
    assert (task["ApproximateNumberOfMessagesMoved"], task["ApproximateNumberOfMessagesToMove"]) == (1, 1)
    (back,) = await orders.receive()
    assert (back["MessageAttributes"], back["Attributes"]["ApproximateReceiveCount"]) == (attributes, "1")
    assert await dead.receive() == []


async def test_a_dead_letter_frees_its_group_and_keeps_its_order(sqs):
    orders, dead = await pair(sqs, ".fifo")
    for body in "123":
        await orders.send(body, MessageGroupId="g", MessageDeduplicationId=body)
    for body in "123":
        assert bodies(await orders.receive(VisibilityTimeout=0, WaitTimeSeconds=20)) == [body]
    await holding(dead, 3)

    other = await sqs.create("other.fifo")
    await sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=other.arn)
    for body in "123":
        (message,) = await other.receive(WaitTimeSeconds=20)
        await other.delete(message)
        assert message["Body"] == body


@on_sqlite
async def test_a_dead_letter_whose_id_is_taken_is_not_lost(sqs, queue, http):
    _, dead = await pair(sqs)
    await queue.send("order-7", payload=1)
    await Queue(http, "dead").send("order-7", payload=1)
    (delivery,) = await queue.claim()
    await http.post(f"/receipts/{delivery['receipt']}/reject")

    await holding(dead, 2)
    assert (await queue.post("messages", name="order.place", operation_id="order-7", payload=1)).json()["duplicate"]


@on_sqlite
async def test_a_task_keeps_to_its_rate_and_is_cancelled(sqs, queue, http):
    orders, dead = await pair(sqs)
    await Queue(http, "dead").fill(200)
    assert await sqs.refusal(sqs.start_message_move_task(SourceArn=orders.arn)) == common("InvalidParameterValue")
    await sqs.start_message_move_task(SourceArn=dead.arn)
    assert "Give a destination" in (await task_of(sqs, dead, Status="FAILED"))["FailureReason"]

    slow = {"SourceArn": dead.arn, "DestinationArn": orders.arn, "MaxNumberOfMessagesPerSecond": 2}
    handle = (await sqs.start_message_move_task(**slow))["TaskHandle"]
    assert await sqs.refusal(sqs.start_message_move_task(**slow)) == common("InvalidParameterValue")
    await until(lambda: orders.receive(VisibilityTimeout=0))
    await task_of(sqs, dead, Status="RUNNING", TaskHandle=handle, **slow)
    assert (await sqs.cancel_message_move_task(TaskHandle=handle))["ApproximateNumberOfMessagesMoved"] < 100

    assert "TaskHandle" not in await task_of(sqs, dead, Status="CANCELLED")
    assert len((await sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10))["Results"]) == 2
    for call in sqs.cancel_message_move_task(TaskHandle=handle), sqs.list_message_move_tasks(SourceArn=dead.arn + "s"):
        assert await sqs.refusal(call) == ("ResourceNotFoundException",) * 2


@on_sqlite
async def test_a_message_past_its_retention_goes_and_frees_its_group(sqs, clock):
    queue = await sqs.create("orders.fifo", MessageRetentionPeriod=100, ContentBasedDeduplication="true")
    await queue.send("old", MessageGroupId="g")
    clock.advance(50)
    await queue.send("new", MessageGroupId="g")
    clock.advance(51)

    assert bodies(await queue.receive(WaitTimeSeconds=20)) == ["new"]


async def test_a_flow_s_failed_message_stays_and_holds_the_later_steps(sqs, queue):
    orders, dead = await pair(sqs)
    for step in 0, 1:
        await queue.send(payload=step, flow={"id": "import", "step": step})
    await orders.send("alone")
    assert bodies(await orders.receive(VisibilityTimeout=0)) == ["0", "alone"]

    await holding(dead, 1)
    assert (bodies(await dead.receive()), await orders.receive()) == (["alone"], [])
