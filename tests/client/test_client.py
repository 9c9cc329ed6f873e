import asyncio
import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from msgspec import Raw

from leasebus.client import (
    AlreadySettled,
    AsyncClient,
    Debounce,
    InvalidRequest,
    LeaseLost,
    NotFound,
    OperationConflict,
    QueueNotEmpty,
    State,
    TooLarge,
    Unauthorized,
    Worker,
    envelope,
)
from leasebus.model.delivery import SettleItem
from leasebus.model.queue import Limit, QueueLimits
from leasebus.model.states import Action
from tests.client.relay import LOSE_ANSWER, NEVER_ANSWER
from tests.client.shelter import Adopt, Adopted
from tests.support.waiting import PATIENCE, until


async def claimed(client, queue="orders", **options):
    await client.send(queue, envelope("order.charge"))
    (delivery,) = await client.claim(queue, **options)
    return delivery


async def test_a_message_is_sent_claimed_and_acked_with_follow_ups(client):
    sent = await client.send("orders", envelope("order.charge", {"amount": Decimal("1.10")}, metadata={"shop": 1}))
    (delivery,) = await client.claim("orders")
    assert (bytes(delivery.payload), bytes(delivery.metadata)) == (b'{"amount":"1.10"}', b'{"shop":1}')

    await client.ack(delivery.receipt, {"ok": True}, send=[("mail", envelope("mail.send")), envelope("order.ship")])

    assert bytes((await client.get_message("orders", sent.operation_id)).result) == b'{"ok":true}'
    assert [each.name for each in await client.claim("mail")] == ["mail.send"]
    assert [each.name for each in await client.claim("messages")] == ["order.ship"]


async def test_raw_json_and_bytes_arrive_untouched(client):
    await client.send_batch("orders", [envelope("raw", Raw(b'{"a": 1.10}')), envelope("binary", b"\xff\x00")])
    raw, binary = await client.claim("orders", max_messages=2)
    assert (bytes(raw.payload), binary.payload_base64) == (b'{"a": 1.10}', b"\xff\x00")


@pytest.mark.parametrize("payload", [Raw(b'1},{"name":"other"'), object(), "\ud800", [float("nan")]])
def test_a_payload_that_is_not_json_is_refused_at_once(payload):
    with pytest.raises(InvalidRequest, match="cannot be sent as JSON"):
        envelope("order.charge", payload)


@pytest.mark.parametrize("id", ["a/b?c#d%2F", "..", ".", "batch", "ünï code"])
async def test_any_id_can_be_read_back(client, id):
    await client.send("orders", envelope("order.charge", operation_id=id))
    assert (await client.get_message("orders", id)).operation_id == id


async def test_each_refusal_has_its_exception(client, clock):
    stale = await claimed(client, lease_seconds=5)
    clock.advance(6)
    (fresh,) = await client.claim("orders")
    await client.reject(fresh.receipt, "half a pair: \ud800")

    for error, call in [
        (LeaseLost, client.ack(stale.receipt)),
        (AlreadySettled, client.ack(fresh.receipt)),
        (NotFound, client.ack("nonsense")),
        (QueueNotEmpty, client.delete_queue("orders")),
        (InvalidRequest, client.get_queue("../keys")),
        (InvalidRequest, client.get_message("orders", "")),
    ]:
        with pytest.raises(error):
            await call


@pytest.mark.settings(admin_key="k" * 40)
async def test_the_url_and_key_come_from_the_environment(service, monkeypatch):
    monkeypatch.setenv("LEASEBUS_URL", service.url + "/")
    async with AsyncClient() as client:
        with pytest.raises(Unauthorized):
            await client.list_queues()
    monkeypatch.setenv("LEASEBUS_API_KEY", "k" * 40 + "\n")
    async with AsyncClient() as client:
        assert (await client.list_queues()).queues == []


@pytest.mark.parametrize(
    "url", ["localhost:8470", "ftp://localhost", "http://", "http://localhost:port", "http://localhost?a=1"]
)
def test_a_url_that_cannot_work_is_refused_at_once(url):
    with pytest.raises(InvalidRequest, match="such as http"):
        AsyncClient(url)


async def test_a_claim_settles_first_and_names_its_worker_even_if_its_answer_is_lost(relayed, relay):
    await relayed.send_batch("orders", [envelope("step", group="g", operation_id=id) for id in "ab"])
    (first,) = await relayed.claim("orders", max_messages=2)
    items = [SettleItem(receipt=receipt, action=Action.ACK) for receipt in (first.receipt, "nonsense")]
    relay.fail_next(LOSE_ANSWER)

    deliveries = await relayed.claim("orders", settle=items, worker="web-1")

    assert [each.operation_id for each in deliveries] == ["b"]
    assert [each.code for each in deliveries.settled] == [None, "not_found"]
    assert (await relayed.get_message("orders", "b")).worker == "web-1"


async def test_retry_release_and_extend(client):
    first = await claimed(client, lease_seconds=5)
    assert await client.extend(first.receipt, lease_seconds=500) > first.lease_expires_at
    await client.release(first.receipt)
    (second,) = await client.claim("orders")
    await client.retry(second.receipt, "later", delay_seconds=0)
    (third,) = await client.claim("orders")
    assert (second.attempt, third.attempt) == (1, 2)


async def test_queues_are_listed_configured_and_repaired(client):
    await client.ready()
    delivery = await claimed(client)
    await client.reject(delivery.receipt)
    page = await client.list_messages("orders", state=State.FAILED, finished_after=datetime(2020, 1, 1, tzinfo=UTC))
    assert [each.operation_id for each in page.messages] == [delivery.operation_id]
    assert (await client.list_messages("orders", operation_ids=[])).messages == []
    assert [(each.name, each.count) for each in (await client.summarize_failures("orders")).failures] == [
        ("order.charge", 1)
    ]

    assert (await client.put_queue("orders", max_attempts=3)).settings.max_attempts == 3
    assert (await client.pause("orders")).paused
    assert not (await client.resume("orders")).paused
    assert (await client.redrive("orders", state=State.FAILED)).count == 1
    assert (await client.cancel("orders", operation_ids=[delivery.operation_id])).count == 1
    assert (await client.erase("orders", state=State.CANCELLED)).count == 1
    assert (await client.get_queue("orders")).counts.cancelled == 1
    await client.delete_queue("orders", force=True)
    assert (await client.list_queues()).queues == []


async def test_tenants_limits_and_debounce(bus, client):
    limits = QueueLimits(per_tenant=Limit(max_leased=1))
    assert (await client.put_queue("messages", limits=limits)).settings.limits == limits
    for tenant in "north", "north", "south":
        await bus.commands.dispatch(Adopt(), tenant=tenant)
    assert [each.tenant for each in (await client.list_tenants("messages", limit=1)).tenants] == ["north"]
    assert sorted(each.tenant for each in await client.claim("messages", max_messages=9)) == ["north", "south"]
    assert len((await client.list_messages("messages", tenant="north")).messages) == 2

    for id in "ab":
        await bus.commands.dispatch(Adopt(), operation_id=id, debounce=Debounce(key="pet-7", seconds=60))
    assert (await client.get_message("messages", "a")).superseded_by == "b"


async def test_an_id_is_found_in_every_queue(client):
    message = envelope("order.charge", operation_id="a&b c")
    await client.send("orders", message)
    await client.dispatch_batch([message, envelope("other")])
    assert [each.queue for each in await client.find_messages("a&b c")] == ["messages", "orders"]
    assert await client.find_messages("a") == []


async def test_concurrent_sends_and_acks_share_requests(relayed, relay):
    envelopes = [envelope("order.charge", number) for number in range(1200)]
    sent = await asyncio.gather(*(relayed.send("orders", each) for each in envelopes))
    assert [each.operation_id for each in sent] == [each.operation_id for each in envelopes]
    assert len(relay.requests) == 2

    deliveries = await relayed.claim("orders", max_messages=100)
    outcomes = await asyncio.gather(
        relayed.ack("nonsense"), *(relayed.ack(each.receipt) for each in deliveries), return_exceptions=True
    )
    assert [type(each) for each in outcomes] == [NotFound] + [type(None)] * 100
    assert len(relay.to("/receipts/batch")) == 1


@pytest.mark.settings(max_payload_bytes=100)
async def test_a_refused_message_fails_only_its_own_caller_and_the_rest_keep_their_order(client):
    await client.send("orders", envelope("first", operation_id="taken"))
    envelopes = [envelope("good", number) for number in range(30)]
    envelopes[3] = envelope("other", operation_id="taken")
    envelopes[4] = envelope("bad", priority=10)
    envelopes[9] = envelope("odd", group=object())
    envelopes[17] = envelope("large", "x" * 200)
    envelopes[29] = envelope("\ud800")

    outcomes = await asyncio.gather(*(client.send("orders", each) for each in envelopes), return_exceptions=True)

    refused = {place: type(each) for place, each in enumerate(outcomes) if isinstance(each, Exception)}
    assert refused == {3: OperationConflict, 4: InvalidRequest, 9: InvalidRequest, 17: TooLarge, 29: InvalidRequest}
    assert outcomes[4].field == "priority"
    _, *stored = await client.claim("orders", max_messages=100)
    assert [json.loads(bytes(each.payload)) for each in stored] == [n for n in range(30) if n not in refused]


async def test_large_messages_are_spread_over_requests(relayed, relay):
    await asyncio.gather(*(relayed.send("orders", envelope("large", "x" * 200_000)) for _ in range(6)))
    assert len(relay.requests) == 3


async def test_a_cancelled_caller_harms_no_other_and_closing_finishes_the_rest(client):
    first, second = (asyncio.create_task(client.send("orders", envelope(name))) for name in "ab")
    await asyncio.sleep(0)
    first.cancel()
    await client.close()
    assert not (await second).duplicate
    assert [each.name for each in await client.claim("orders", max_messages=2)] == ["b"]


@pytest.mark.parametrize("steps", [1, 2], ids=["about to go", "in flight"])
async def test_a_task_can_still_send_when_a_shutdown_has_cancelled_every_task(client, steps):
    async def work():
        try:
            await client.send("orders", envelope("started"))
        finally:
            await client.send("orders", envelope("stopped", operation_id="last"))

    others = asyncio.all_tasks()
    working = asyncio.create_task(work())
    for _ in range(steps):
        await asyncio.sleep(0)
    for task in working, *asyncio.all_tasks() - others:
        task.cancel()
    await asyncio.wait([working], timeout=PATIENCE)
    assert (await client.get_message("orders", "last")).name == "stopped"


async def test_a_claim_that_is_cancelled_leaves_nothing_leased_to_nobody(client, relayed, relay):
    async def is_leased():
        return (await client.get_queue("orders")).counts.leased == 2

    await client.send_batch("orders", [envelope("a"), envelope("b")])
    relay.fail_next(NEVER_ANSWER)
    claiming = asyncio.create_task(relayed.claim("orders", max_messages=2))
    await until(is_leased)
    claiming.cancel()
    await asyncio.wait([claiming])

    assert claiming.cancelled()
    assert [each.attempt for each in await client.claim("orders", max_messages=2)] == [1, 1]


@pytest.mark.parametrize("number", [math.inf, math.nan])
async def test_a_number_that_json_lacks_is_not_sent_as_the_default(client, number):
    calls = {
        "delay_seconds": lambda: client.send("orders", envelope("late", delay_seconds=number)),
        "messages[0].ttl_seconds": lambda: client.send_batch("orders", [envelope("lasting", ttl_seconds=number)]),
        "retention_seconds": lambda: client.put_queue("orders", retention_seconds=number),
    }
    for field, call in calls.items():
        with pytest.raises(InvalidRequest) as refusal:
            await call()
        assert refusal.value.field == field


async def test_handlers_and_other_senders_of_one_id_make_one_message(bus, client):
    @bus.handler
    async def order(event: Adopted):
        await bus.commands.dispatch(Adopt(), operation_id="once")

    @bus.handler
    async def adopt(command: Adopt): ...

    for pet_id in range(3):
        await bus.events.publish(Adopted(pet_id))
    await Worker(bus).drain()
    await bus.commands.dispatch(Adopt(), operation_id="once")

    counts = (await client.get_queue("messages")).counts
    assert (counts.completed, counts.failed, counts.ready) == (4, 0, 0)
