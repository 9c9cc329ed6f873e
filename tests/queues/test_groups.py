"""The messages of a group are delivered one at a time, in the order accepted."""

import asyncio
from collections import defaultdict
from random import Random

from tests.support.api import Queue, envelope, ids
from tests.support.waiting import soon


async def test_order_within_a_group_ignores_priority_and_delay(queue, clock):
    await queue.send("charge", group="g", priority=0, delay_seconds=600)
    await queue.send_batch([envelope("ship", group="g", priority=9), envelope("mail", group="g")])
    assert await queue.claim() == []
    assert await queue.counts() == {"delayed": 1, "blocked": 2}
    clock.advance(600)

    for expected in "charge", "ship", "mail":
        [delivery] = await queue.claim(10)
        assert delivery["operation_id"] == expected
        assert await queue.claim(10) == []
        await queue.ack(delivery)


async def test_a_member_keeps_its_own_delay_and_priority_once_unblocked(queue, clock):
    head = await queue.deliver(group="g")
    await queue.send("next", group="g", delay_seconds=600, priority=9)
    clock.advance(200)

    await queue.ack(head)

    assert await queue.state("next") == "delayed"
    await queue.send("ungrouped")
    clock.advance(400)
    assert ids(await queue.claim(2)) == ["next", "ungrouped"]


async def test_groups_hold_up_neither_each_other_nor_other_queues(queue, http):
    await queue.send_batch(envelope(f"{group}{n}", group=group) for n in (1, 2) for group in "ab")
    await queue.send("ungrouped")

    assert ids(await queue.claim(10)) == ["a1", "b1", "ungrouped"]
    await Queue(http, "other").deliver(group="a")


async def test_a_head_that_comes_back_holds_its_group(queue, clock):
    head, _ = await queue.fill(2, group="g")

    for action in "retry", "release", "extend", "release":
        [delivery] = await queue.claim(10)
        assert delivery["operation_id"] == head
        await queue.act_on_all([delivery], action, **({} if action == "extend" else {"delay_seconds": 600}))
        assert await queue.claim(10) == []
        clock.advance(600)


async def test_a_failed_head_holds_its_group_and_a_redrive_resumes_it_in_place(queue, clock, maintenance):
    await queue.reject(await queue.deliver("rejected", group="a"))
    await queue.deliver("exhausted", group="b", max_attempts=1)
    await queue.send("expired", group="c", ttl_seconds=100)
    followers = [await queue.send(group=group) for group in "abc"]
    clock.advance(30 * 86400)
    await maintenance()
    assert await queue.counts() == {"failed": 3, "blocked": 3}

    await queue.repair("redrive", state="failed")

    heads = await queue.claim(10)
    assert sorted(ids(heads)) == ["exhausted", "expired", "rejected"]
    await queue.act_on_all(heads, "ack")
    assert sorted(ids(await queue.claim(10))) == sorted(followers)


async def test_cancelling_moves_a_group_on_only_from_its_head(queue):
    sent = await queue.fill(6, group="g")

    await queue.repair("cancel", operation_ids=[sent[2]])
    assert await queue.counts() == {"ready": 1, "blocked": 4, "cancelled": 1}
    await queue.repair("cancel", operation_ids=[sent[0], sent[1], sent[4]])

    assert ids(await queue.claim(10)) == [sent[3]]


async def test_a_late_ack_moves_the_group_on_and_a_repeat_of_it_does_not(queue, clock, maintenance):
    head = await queue.deliver(group="g", max_attempts=1)
    followers = await queue.fill(2, group="g")
    clock.advance(300)
    await maintenance()

    await queue.act_on_all([head, head], "ack")
    await queue.ack(head)

    assert ids(await queue.claim(10)) == followers[:1]


async def test_a_duplicate_or_refused_send_takes_no_place_in_its_group(queue):
    await queue.ack(await queue.deliver("done", group="g"))
    refused = [envelope(group="g"), envelope("done", group="g", payload="different")]
    assert (await queue.post("messages/batch", messages=refused)).status_code == 409

    await queue.send_batch([envelope("done", group="g"), envelope("new", group="g")] * 2)

    await queue.ack(await queue.claim_one(max_messages=10))
    await queue.deliver(group="g")


async def test_a_send_that_races_the_last_ack_of_its_group_is_never_stranded(queue):
    await queue.send_batch(envelope(group=group) for group in "abcd")
    deliveries = await queue.claim(10)

    for _ in range(15):
        await asyncio.gather(
            *(call for each in deliveries for call in (queue.ack(each), queue.send(group=each["group"])))
        )
        deliveries = await queue.claim(10)
        assert sorted(delivery["group"] for delivery in deliveries) == list("abcd")


async def test_under_concurrent_senders_and_workers_a_group_is_exclusive_ordered_and_drained(queue):
    groups, senders, rounds = "abcdef", 3, 12
    total = len(groups) * senders * rounds
    await queue.configure(max_attempts=1000)
    random = Random(1)
    leased, done = set(), defaultdict(list)
    drained = asyncio.Event()

    async def send(sender):
        for n in range(rounds):
            shuffled = random.sample(groups, len(groups))
            await queue.send_batch(
                envelope(group=group, payload=[sender, n], priority=random.randrange(10)) for group in shuffled
            )

    async def handle(delivery):
        group = delivery["group"]
        assert group not in leased
        leased.add(group)
        await queue.extend(delivery)
        leased.remove(group)
        if random.random() < 0.15:
            await queue.act_on_all([delivery], random.choice(["retry", "release"]), delay_seconds=0)
            return
        done[group].append(delivery["payload"])
        await queue.ack(delivery)
        if sum(map(len, done.values())) == total:
            drained.set()

    async def work():
        while True:
            await asyncio.gather(*map(handle, await soon(queue.claim(2, wait_seconds=60))))

    async with asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(work()) for _ in range(5)]
        await asyncio.gather(*map(send, range(senders)), drained.wait())
        for worker in workers:
            worker.cancel()

    for group in groups:
        for sender in range(senders):
            assert [n for source, n in done[group] if source == sender] == list(range(rounds))
