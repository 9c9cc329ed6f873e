"""Managing queues with boto3, and the same queues through our own API."""

import json

import pytest
from msgspec import Raw

from leasebus.client import AsyncClient, Envelope
from leasebus.sqs.front_end import ACTIONS
from tests.sqs.conftest import LEGACY, SqsQueue, bodies, common
from tests.support.api import answer

pytestmark = pytest.mark.databases("sqlite")

NO_QUEUE = "QueueDoesNotExist", LEGACY + "NonExistentQueue"


async def test_every_action_of_the_service_model_is_served_with_all_its_parameters(sqs):
    model = sqs.client.meta.service_model
    for name in set(model.operation_names) - {"AddPermission", "RemovePermission"}:
        ours = ACTIONS[f"AmazonSQS.{name}".encode()].decoder.type.__struct_encode_fields__
        assert set(ours) == set(model.operation_model(name).input_shape.members), name


async def test_a_queue_is_created_found_listed_and_deleted(sqs, service):
    assert "QueueUrls" not in await sqs.list_queues()
    first, second, third = [await sqs.create(name, DelaySeconds=5) for name in ("a-1", "a-2", "b.fifo")]

    assert first.url == f"{service.url}/sqs/000000000000/a-1"
    assert (await sqs.get_queue_url(QueueName="b.fifo"))["QueueUrl"] == third.url
    assert (await sqs.create("a-1", DelaySeconds="05")).url == (await sqs.create("a-1")).url == first.url
    assert await sqs.refusal(sqs.create("a-1", DelaySeconds=6)) == ("QueueNameExists", "QueueAlreadyExists")
    page = await sqs.list_queues(QueueNamePrefix="a", MaxResults=1)
    rest = await sqs.list_queues(QueueNamePrefix="a", MaxResults=1, NextToken=page["NextToken"])
    assert (page["QueueUrls"], rest["QueueUrls"], rest.get("NextToken")) == ([first.url], [second.url], None)

    await first.send(DelaySeconds=0)
    await first.delete_queue()
    for call in first.send(), first.delete_queue(), sqs.get_queue_url(QueueName="a-1"):
        assert await sqs.refusal(call) == NO_QUEUE
    assert (await sqs.list_queues())["QueueUrls"] == [second.url, third.url]
    again = await sqs.create("a-1")
    assert ((await again.attributes())["DelaySeconds"], await again.receive()) == ("0", [])


async def test_attributes_are_read_and_set_through_either_api(orders, queue, http):
    for delay in 0, 0, 0, 60:
        await orders.send(DelaySeconds=delay)
    await orders.receive(MaxNumberOfMessages=1)
    shown = await orders.attributes()
    assert shown.pop("CreatedTimestamp") == shown.pop("LastModifiedTimestamp") != "0"
    assert shown == {
        "QueueArn": orders.arn,
        "ApproximateNumberOfMessages": "2",
        "ApproximateNumberOfMessagesNotVisible": "1",
        "ApproximateNumberOfMessagesDelayed": "1",
        "VisibilityTimeout": "30",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "DelaySeconds": "0",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
    }

    await orders.set_queue_attributes(Attributes={"VisibilityTimeout": "45", "Policy": ""})
    assert answer(await http.get(queue.path))["settings"]["lease_seconds"] == 45
    answer(await http.put(queue.path, json={"lease_seconds": 7}))
    assert (await orders.get_queue_attributes(AttributeNames=["VisibilityTimeout"]))["Attributes"] == {
        "VisibilityTimeout": "7"
    }
    await orders.set_queue_attributes(Attributes={"VisibilityTimeout": "0"})
    assert len(await orders.receive()) == len(await orders.receive()) == 2


async def test_what_a_queue_cannot_have_is_refused(sqs, orders):
    name, value = ("InvalidAttributeName",) * 2, ("InvalidAttributeValue",) * 2
    unsupported = "UnsupportedOperation", LEGACY + "UnsupportedOperation"
    fifo = await sqs.create("dead.fifo")
    closed = await sqs.create("closed", RedriveAllowPolicy='{"redrivePermission": "denyAll"}')
    for call, expected in [
        (sqs.create("new", Colour="red"), name),
        (sqs.create("new", ContentBasedDeduplication="true"), name),
        (orders.get_queue_attributes(AttributeNames=["Colour"]), name),
        (sqs.create("new", VisibilityTimeout=43201), value),
        (sqs.create("new", RedrivePolicy="{"), value),
        (orders.set_queue_attributes(Attributes={"FifoQueue": "true"}), value),
        (sqs.create("new", Policy="{}"), unsupported),
        (sqs.create("new", KmsMasterKeyId="alias/aws/sqs"), unsupported),
        (sqs.create("new", SqsManagedSseEnabled="true"), unsupported),
        *((sqs.create_queue(QueueName=bad), common("InvalidParameterValue")) for bad in ("a.b", "a b", "new.fifo")),
        *(
            (sqs.create("new", RedrivePolicy=json.dumps({"deadLetterTargetArn": arn})), common("InvalidParameterValue"))
            for arn in (orders.arn + "s", fifo.arn, closed.arn, "orders")
        ),
    ]:
        assert await sqs.refusal(call) == expected
    assert "QueueUrls" not in await sqs.list_queues(QueueNamePrefix="new")


async def test_tags(sqs):
    queue = SqsQueue(sqs, (await sqs.create_queue(QueueName="orders", tags={"a": "1", "b": "2"}))["QueueUrl"])
    await queue.tag_queue(Tags={"b": "3", "c": ""})
    await queue.untag_queue(TagKeys=["a", "z"])

    assert await sqs.refusal(queue.tag_queue(Tags={str(n): "" for n in range(49)})) == common("InvalidParameterValue")
    assert (await queue.list_queue_tags())["Tags"] == {"b": "3", "c": ""}


async def test_a_purge_takes_waiting_delayed_blocked_and_received_messages(orders, queue, clock):
    await queue.fill(3, group="g")
    await orders.send(DelaySeconds=60)
    await orders.receive()
    await orders.send()
    await orders.purge_queue()
    await orders.send("later")

    clock.advance(100)
    assert bodies(await orders.receive()) == ["later"]


async def test_boto3_sends_to_our_client(service, orders):
    fields = {"leasebus.name": "order.place", "leasebus.version": "2", "leasebus.metadata": '{"user": 7}'}
    attributes = {name: {"DataType": "String", "StringValue": value} for name, value in fields.items()}
    sent = await orders.send('{"order": 7}', MessageAttributes=attributes, MessageGroupId="acme")
    await orders.send("plain text")

    async with AsyncClient(service.url) as client:
        plain, named = sorted(await client.claim("orders", max_messages=2), key=lambda each: each.version)
        await client.ack(named.receipt)

    assert (named.operation_id, named.name, named.version, named.tenant) == (
        sent["MessageId"],
        "order.place",
        2,
        "acme",
    )
    assert (bytes(named.payload), json.loads(bytes(named.metadata))["user"]) == (b'{"order": 7}', 7)
    assert (plain.name, plain.payload_base64) == ("sqs.message", b"plain text")
    assert (await orders.attributes())["ApproximateNumberOfMessagesNotVisible"] == "1"


async def test_our_client_sends_to_boto3(service, sqs, queue):
    async with AsyncClient(service.url) as client:
        contents = {"payload": Raw(b'{"order": 7}'), "metadata": Raw(b'{"sqs":1}')}
        await client.send("orders", Envelope(name="order.place", operation_id="order-7", **contents))
    await queue.send(payload_base64="AP8=")
    orders = SqsQueue(sqs, (await sqs.get_queue_url(QueueName="orders"))["QueueUrl"])

    named, binary = await orders.receive()
    await orders.delete(named)

    assert json.loads(named["Body"]) == {"order": 7}
    assert {name: each["StringValue"] for name, each in named["MessageAttributes"].items()} == {
        "leasebus.operation_id": "order-7",
        "leasebus.name": "order.place",
        "leasebus.version": "1",
        "leasebus.kind": "command",
        "leasebus.metadata": '{"sqs":1}',
    }
    assert (binary["Body"], binary["MessageAttributes"]["leasebus.encoding"]["StringValue"]) == ("AP8=", "base64")
    assert answer(await queue.http.get(f"{queue.path}/messages/order-7"))["state"] == "completed"
