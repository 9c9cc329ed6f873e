"""An instance of the release goes on serving while today's code upgrades the database and joins it."""

import asyncio
from collections import Counter, defaultdict
from itertools import count

import pytest

from tests.bus.api import Bus
from tests.support.api import Queue, answer, client, envelope, ids
from tests.support.service import start
from tests.support.waiting import soon, until
from tests.upgrade.conftest import ADMIN_KEY

pytestmark = pytest.mark.databases("postgresql", "mysql")

MESSAGES_PER_PHASE = 60


class Traffic:
    """Producers repeat each send, and workers ack with a follow-up. Successive calls take the instances in turn."""

    def __init__(self, *instances):
        self.instances = list(instances)
        self.sent = []
        self.delivered = []
        self.sending = True
        self._turns = count()

    def queue(self):
        return Queue(self.instances[next(self._turns) % len(self.instances)])

    async def produce(self, group):
        while self.sending:
            message = envelope(group=group)
            for duplicate in False, True:
                response = await until_answered(lambda message=message: self.queue().post("messages", **message))
                assert answer(response, 200 if duplicate else 201)["duplicate"] is duplicate
            self.sent.append(message)

    async def work(self):
        while self.sending or len(self.delivered) < len(self.sent):
            claimed = await until_answered(lambda: self.queue().post("claim", max_messages=5, wait_seconds=0.1))
            for delivery in answer(claimed)["deliveries"]:
                self.delivered.append(delivery)
                follow_up = envelope(queue="done", payload=delivery["operation_id"])
                ack = await until_answered(lambda d=delivery, f=follow_up: self.queue().act(d, "ack", send=[f]))
                answer(ack, 204)

    async def flow(self):
        goal = len(self.delivered) + MESSAGES_PER_PHASE
        await until(lambda: len(self.delivered) >= goal)


async def until_answered(request):
    """A migration can abort a transaction that is in its way, and the 503 asks for a repeat."""
    while (response := await request()).status_code == 503:
        await asyncio.sleep(0.05)
    return response


async def test_nothing_is_lost_or_repeated_and_the_two_wake_each_other(release, database_url):
    async with client(release.url, ADMIN_KEY) as old, asyncio.TaskGroup() as tasks:
        traffic = Traffic(old)
        producers = [tasks.create_task(traffic.produce(group)) for group in ("a", "b", None)]
        workers = [tasks.create_task(traffic.work()) for _ in range(4)]
        await traffic.flow()

        async with start(database_url, admin_key=ADMIN_KEY) as service, client(service.url, ADMIN_KEY) as new:
            await traffic.flow()
            traffic.instances.append(new)
            await traffic.flow()
            traffic.sending = False
            await soon(asyncio.gather(*producers))
            await soon(asyncio.gather(*workers, traffic.work()))  # one more, in case they all ended before a last send

            assert Counter(ids(traffic.delivered)) == Counter(ids(traffic.sent))
            assert in_groups(traffic.delivered) == in_groups(traffic.sent)
            for http in old, new:
                assert await Queue(http).counts() == {"completed": len(traffic.sent)}
                follow_ups = await Queue(http, "done").messages(limit=1000)
                assert Counter(message["payload"] for message in follow_ups) == Counter(ids(traffic.sent))

            await check_waking(asker=old, answerer=new, name="from-old")
            await check_waking(asker=new, answerer=old, name="from-new")


def in_groups(messages):
    groups = defaultdict(list)
    for message in messages:
        if message.get("group"):
            groups[message["group"]].append(message["operation_id"])
    return groups


async def check_waking(asker, answerer, name):
    """A claim waits on one instance, and a query for its result on the other.

    Each instance also looks for itself every five seconds, which would take these rounds past `soon`'s patience.
    """
    rounds, queue = 8, Queue(answerer, name)
    await Bus(asker).route(name, "query", name)

    async def echo():
        for _ in range(rounds):
            delivery = await queue.claim_one(wait_seconds=60)
            await queue.ack(delivery, result=delivery["payload"])

    async def ask():
        for number in range(rounds):
            assert answer(await Bus(asker).post("/queries", name=name, payload=number, wait=60))["result"] == number

    await soon(asyncio.gather(echo(), ask()))
