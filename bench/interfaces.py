"""The calls of `Interface`, made through the SDK and through the command line."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Self, cast

import msgspec

from bench import BenchError
from bench.clients import PLAIN, Interface, envelopes
from bench.connection import Connection
from bench.messages import NAME, PAYLOAD_BYTES, Ledger, payload_template
from bench.processes import command, output_of
from leasebus.client import AsyncClient, Client, Envelope, Kind, LeasebusError, State, envelope, from_json
from leasebus.model.limits import MAX_BATCH_ITEMS


@cache
def _options(fields: bytes) -> Any:
    return msgspec.json.decode(b"{%b}" % fields[1:])


def _envelope(id: bytes, size: int = PAYLOAD_BYTES, fields: bytes = b"") -> Envelope:
    return envelope(NAME, msgspec.Raw(payload_template(size) % id), operation_id=id.decode(), **_options(fields))


class Sdk(Interface):
    """One task. Those of a crowd share an `AsyncClient`, as a program's do."""

    title = "SDK"
    _sdk: AsyncClient

    @staticmethod
    def _connect(url: str, key: str | None) -> AsyncClient:
        return AsyncClient(url, key, retry_seconds=0)

    @classmethod
    @asynccontextmanager
    async def crowd(cls, connections: list[Connection], ledger: Ledger) -> AsyncIterator[list[Self]]:
        sdk = cls._connect(connections[0].url, connections[0].key)
        crowd = [cls(connection, ledger) for connection in connections]
        for each in crowd:
            each._sdk = sdk
        try:
            yield crowd
        except LeasebusError as error:
            raise BenchError(str(error)) from error
        finally:
            await sdk.close()

    async def send(
        self, queue: bytes, count: int = 1, size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN
    ) -> None:
        made = [_envelope(id, size, next(fields)) for id in self.new_ids(count, queue)]
        if count == 1:
            await self._sdk.send(queue.decode(), made[0])
        else:
            await self._sdk.send_batch(queue.decode(), made)

    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        deliveries = await self._sdk.claim(queue.decode(), max_messages=count, wait_seconds=wait_seconds)
        self.ledger.delivered(queue, [delivery.operation_id.encode() for delivery in deliveries])
        return [delivery.receipt.encode() for delivery in deliveries]

    async def ack(self, queue: bytes, receipts: list[bytes]) -> None:
        acks = [self._sdk.ack(receipt.decode()) for receipt in receipts]
        await (acks[0] if len(acks) == 1 else asyncio.gather(*acks))

    async def ack_and_send(self, receipt: bytes, queue: bytes) -> None:
        await self._sdk.ack(receipt.decode(), send=[(queue.decode(), _envelope(self.new_ids(1, queue)[0]))])

    async def submit(self, kind: Kind, ids: list[bytes]) -> object:
        call = {Kind.COMMAND: self._sdk.dispatch, Kind.EVENT: self._sdk.publish, Kind.QUERY: self._sdk.query}[kind]
        (id,) = ids
        return from_json((await cast(Callable[[Envelope], Awaitable[Any]], call)(_envelope(id))).result)

    async def list_ids(self, queue: bytes) -> list[str]:
        ids, cursor = [], None
        while True:
            page = await self._sdk.list_messages(queue.decode(), limit=MAX_BATCH_ITEMS, cursor=cursor)
            ids += [message.operation_id for message in page.messages]
            if not (cursor := page.next_cursor):
                return ids

    async def redrive(self, queue: bytes) -> int:
        return (await self._sdk.redrive(queue.decode(), state=State.FAILED)).count


class _Awaitable:
    """Gives a blocking client the face of an `AsyncClient`. A call holds up the event loop."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def call(*arguments: Any, **options: Any) -> Any:
            return getattr(self._client, name)(*arguments, **options)

        return call


class SyncSdk(Sdk):
    """For a crowd of one."""

    title = "SDK, sync"

    @staticmethod
    def _connect(url: str, key: str | None) -> AsyncClient:
        return cast(AsyncClient, _Awaitable(Client(url, key, retry_seconds=0)))


class Cli(Interface):
    """A command for each call."""

    title = "CLI"
    starts_processes = True

    async def _run(self, *arguments: str | bytes, input: bytes = b"") -> Any:
        return msgspec.json.decode(await output_of(*arguments, "--url", self.connection.url, "--json", input=input))

    async def send(
        self, queue: bytes, count: int = 1, size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN
    ) -> None:
        await self._run("send", queue, "--file=-", input=envelopes(self.new_ids(count, queue), size, fields, b"\n"))

    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        deliveries = (await self._run("claim", queue, f"--max={count}", f"--wait={wait_seconds}"))["deliveries"]
        self.ledger.delivered(queue, [delivery["operation_id"].encode() for delivery in deliveries])
        return [delivery["receipt"].encode() for delivery in deliveries]

    async def ack(self, queue: bytes, receipts: list[bytes]) -> None:
        for receipt in receipts:
            await self._run("ack", receipt)

    async def ack_and_send(self, receipt: bytes, queue: bytes) -> None:
        await self._run("ack", receipt, "--send", self.follow_up(queue))

    async def submit(self, kind: Kind, ids: list[bytes]) -> object:
        if kind is Kind.EVENT:
            return await self._run("publish", "--file=-", input=envelopes(ids, separator=b"\n"))
        (id,) = ids
        verb = "query" if kind is Kind.QUERY else "dispatch"
        return (await self._run(verb, NAME, payload_template(PAYLOAD_BYTES) % id, "--id", id)).get("result")

    async def list_ids(self, queue: bytes) -> list[str]:
        return [message["operation_id"] for message in (await self._run("messages", queue, "--all"))["messages"]]

    async def redrive(self, queue: bytes) -> int:
        return int((await self._run("redrive", queue, "--state=failed"))["count"])


class BulkCli(Cli):
    """One command sends a file, and `leasebus work` then drains it."""

    title = "CLI, file and worker"
    batch = 5000

    async def consume(self, *queues: bytes, count: int = 1, wait_seconds: int = 0) -> None:
        where = [b"--queue=" + queue for queue in queues]
        async with command("work", "bench.handlers:bus", *where, "--url", self.connection.url) as worker:
            assert worker.stdout
            lines = [await worker.stdout.readline() for _ in range(count * len(queues))]
            if worker.returncode is None:
                worker.terminate()
            rest, complaints = await worker.communicate()
        handled = Counter(b"".join([*lines, rest]).split())
        if complaints or worker.returncode or set(handled.values()) != {len(queues)}:
            raise BenchError(f"the worker did not handle and ack each message once: {complaints[-500:]!r}")
        for queue in queues:
            if (await self.call(f"GET /queues/{queue.decode()}"))["counts"]["leased"]:
                raise BenchError("the worker left messages leased")
            self.ledger.delivered(queue, list(handled))
