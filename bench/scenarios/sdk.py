"""The Python SDK beside PgQueuer and RabbitMQ quorum queues: send one call a message, then drain."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any
from uuid import uuid4

from bench import BenchError
from bench.handlers import MESSAGES, Message
from bench.lab import Lab
from bench.load import together
from bench.messages import NAME, PAYLOAD_BYTES, UUIDS, payload_template
from bench.processes import command, profiled
from bench.report import Table, at_least, number
from leasebus.client import Bus, State, envelope
from tests.support.rabbitmq import RabbitMQ

ROWS = {
    "leasebus": "Leasebus",
    "sync": "Leasebus, with threads and a sync handler",
    "pgqueuer": "PgQueuer",
    "rabbitmq": "RabbitMQ quorum queue, aio-pika",
}
TARGETS = {"leasebus": 1.5, "sync": 0.8}  # Times RabbitMQ's rate.

SENDERS = 64
WINDOW = 1_000  # Messages that a peer's worker may take at once.
PATIENCE_SECONDS = 120
TEXT = Message.model_validate_json(payload_template(PAYLOAD_BYTES) % next(UUIDS)).text


@dataclass
class Contender:
    """`send` sends until no message is left, each durably before the next.

    `drain` works until every message is handled and settled, and `left` counts those that were not, or were twice."""

    send: Callable[[Iterator[Message]], Awaitable[None]]
    drain: Callable[[], Coroutine[Any, Any, None]]
    left: Callable[[], Awaitable[int]]


def _each(send: Callable[[Message], Awaitable[object]]) -> Callable[[Iterator[Message]], Awaitable[None]]:
    async def send_each(unsent: Iterator[Message]) -> None:
        for message in unsent:
            await send(message)

    return send_each


class Tally:
    """The whole of a peer's handler: it counts its message."""

    def __init__(self) -> None:
        self.owed = MESSAGES
        self.done = asyncio.Event()

    def __call__(self, message: Message) -> None:
        self.owed -= 1
        if not self.owed:
            self.done.set()


@dataclass
class Times:
    send: float
    drain: float

    @property
    def rate(self) -> float:
        return MESSAGES / (self.send + self.drain)


@asynccontextmanager
async def _leasebus(lab: Lab, sync: bool = False) -> AsyncIterator[Contender]:
    target = f"bench.handlers:{'counting_on_threads' if sync else 'counting'}"
    async with (
        lab.leasebus("postgresql") as service,
        Bus(service.url) as bus,
        command("work", target, "--url", service.url) as worker,
    ):
        client, loop = bus.connect(), asyncio.get_running_loop()

        def send_on_thread(unsent: Iterator[Message]) -> None:
            for message in unsent:
                bus.sync.commands.dispatch(message)

        async def drain() -> None:
            assert worker.stdout
            await client.resume("messages")
            await worker.stdout.readline()
            while (await client.list_messages("messages", state=State.LEASED, limit=1)).messages:
                await asyncio.sleep(0.002)

        async def left() -> int:
            worker.terminate()
            repeats, _ = await worker.communicate()
            return MESSAGES - (await client.get_queue("messages")).counts.completed + len(repeats)

        # The worker starts outside the measurement. It shows that it has by failing a message that it does not know.
        # With a single attempt, that would keep the worker from claiming ahead for a minute.
        await client.send("messages", envelope("unknown", operation_id="probe", max_attempts=2))
        await client.get_message("messages", "probe", wait_seconds=60)
        await client.pause("messages")
        async with profiled(service.pid, service.profile):
            with ThreadPoolExecutor(SENDERS) as threads:

                async def on_threads(unsent: Iterator[Message]) -> None:
                    await loop.run_in_executor(threads, send_on_thread, unsent)

                yield Contender(on_threads if sync else _each(bus.commands.dispatch), drain, left)


@asynccontextmanager
async def _pgqueuer(lab: Lab) -> AsyncIterator[Contender]:
    import asyncpg
    from pgqueuer import Job, Queries, QueueManager

    tally = Tally()
    lab.versions["PgQueuer"] = version("pgqueuer")
    async with lab.database("postgresql") as database, asyncpg.create_pool(database.url) as pool:
        queries = Queries.from_asyncpg_pool(pool)
        await queries.install()
        manager = QueueManager(queries)

        @manager.entrypoint(NAME)
        async def handle(job: Job) -> None:
            tally(Message.model_validate_json(job.payload or b""))

        async def send(message: Message) -> None:
            await queries.enqueue(NAME, message.model_dump_json().encode())

        async def drain() -> None:
            working = asyncio.create_task(manager.run(batch_size=WINDOW))
            await tally.done.wait()
            manager.shutdown.set()
            await working

        async def left() -> int:
            return abs(tally.owed) + sum(each.count for each in await queries.queue_size())

        yield Contender(_each(send), drain, left)


@asynccontextmanager
async def _rabbitmq(lab: Lab, url: str) -> AsyncIterator[Contender]:
    import aio_pika

    tally = Tally()
    lab.versions["aio-pika"] = version("aio-pika")
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel(publisher_confirms=True)
        await channel.set_qos(prefetch_count=WINDOW)
        queue = await channel.declare_queue(next(UUIDS).decode(), durable=True, arguments={"x-queue-type": "quorum"})

        async def send(message: Message) -> None:
            body = message.model_dump_json().encode()
            persistent = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
            await channel.default_exchange.publish(persistent, queue.name)

        async def handle(delivery: aio_pika.abc.AbstractIncomingMessage) -> None:
            await delivery.ack()
            tally(Message.model_validate_json(delivery.body))

        async def drain() -> None:
            consumer = await queue.consume(handle)
            await tally.done.wait()
            await queue.cancel(consumer)  # Acks get no answer; this, behind them, does.

        async def left() -> int:
            return abs(tally.owed) + ((await queue.delete(if_unused=False, if_empty=False)).message_count or 0)

        yield Contender(_each(send), drain, left)


def _new_message(_: int) -> Message:
    return Message(id=str(uuid4()), text=TEXT)


async def _measure(start: Callable[[], AbstractAsyncContextManager[Contender]]) -> Times:
    unsent = map(_new_message, range(MESSAGES))  # Unlike a generator, threads can share it.
    async with start() as contender:

        async def send() -> None:
            await contender.send(unsent)

        began = time.perf_counter()
        await together([send() for _ in range(SENDERS)], PATIENCE_SECONDS)
        sent = time.perf_counter()
        await together([contender.drain()], PATIENCE_SECONDS)
        times = Times(sent - began, time.perf_counter() - sent)
        if left := await contender.left():
            raise BenchError(f"{left} of {MESSAGES} messages were not handled and settled exactly once")
    return times


async def run(lab: Lab, rows: Sequence[str]) -> AsyncIterator[Table]:
    rounds: defaultdict[str, list[Times]] = defaultdict(list)
    with ExitStack() as stack:
        starts = {
            "leasebus": partial(_leasebus, lab),
            "sync": partial(_leasebus, lab, sync=True),
            "pgqueuer": partial(_pgqueuer, lab),
        }
        if "rabbitmq" in rows:
            starts["rabbitmq"] = partial(_rabbitmq, lab, stack.enter_context(RabbitMQ()).url)
        for _ in range(lab.options.rounds):
            for row in rows:
                rounds[row].append(times := await _measure(starts[row]))
                lab.say(f"{ROWS[row]}: {number(times.rate)}/s ({times.send:.2f} s + {times.drain:.2f} s)")

    table = Table(
        "The Python SDK",
        ["Library", "Messages/s", "Sent/s", "Drained/s", "Against RabbitMQ", "Target"],
        f"{SENDERS} tasks or threads build and send {MESSAGES:,} pydantic models of {PAYLOAD_BYTES} bytes, one durable "
        "call each. Then one worker with an empty handler drains them: `leasebus work` at its defaults, in processes "
        f"of its own, or a peer's in the sender's process, taking {WINDOW:,} at a time. The figure is messages over "
        f"the two times added, in the median of {lab.options.rounds} alternating rounds. Leasebus and PgQueuer use "
        "the same PostgreSQL server, PgQueuer through a pool of ten asyncpg connections.",
    )
    medians = {row: sorted(times, key=lambda one: one.rate)[(len(times) - 1) // 2] for row, times in rounds.items()}
    for row, times in medians.items():
        comparison = ["", ""]
        if row != "rabbitmq" and "rabbitmq" in medians:
            ratio = times.rate / medians["rabbitmq"].rate
            comparison = [f"{number(ratio)}x", at_least(ratio, TARGETS[row], "x") if row in TARGETS else ""]
        table.add(ROWS[row], times.rate, MESSAGES / times.send, MESSAGES / times.drain, *comparison)
    yield table
