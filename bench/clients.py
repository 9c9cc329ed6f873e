"""Send, claim and ack in each service's own words, from prebuilt bytes."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import islice, repeat
from typing import Any, ClassVar, Self
from urllib.parse import quote

import msgspec

from bench import BenchError
from bench.connection import Connection
from bench.messages import NAME, PAYLOAD_BYTES, UUIDS, Ledger, payload_template
from leasebus.model.limits import MAX_BATCH_ITEMS
from leasebus.model.states import Kind

PLAIN = repeat(b"")


class Client(ABC):
    """One connection to a service. A lone message takes the single endpoints, and several the batch ones."""

    batch: ClassVar[int] = 1  # The fewest messages that a turn moves.

    def __init__(self, connection: Connection, ledger: Ledger) -> None:
        self.connection = connection
        self.ledger = ledger

    @classmethod
    @asynccontextmanager
    async def crowd(cls, connections: list[Connection], ledger: Ledger) -> AsyncIterator[list[Self]]:
        yield [cls(connection, ledger) for connection in connections]

    async def call(self, line: str, body: object = None) -> Any:
        """Any request, as objects: for setting up and looking, not for load."""
        answer = await self.connection.request(line.encode(), msgspec.json.encode(body) if body else b"")
        return msgspec.json.decode(answer) if answer else None

    def new_ids(self, count: int, *queues: bytes) -> list[bytes]:
        """Ids that each of the queues now owes a delivery of."""
        ids = list(islice(UUIDS, count))
        for queue in queues:
            self.ledger.sending(queue, ids)
        return ids

    @abstractmethod
    async def send(
        self, queue: bytes, count: int = 1, size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN
    ) -> None:
        """Send new messages. `fields` gives JSON to add to each, such as `,"priority":9`."""

    @abstractmethod
    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        """Claim up to `count` messages, and return what settles them."""

    @abstractmethod
    async def ack(self, queue: bytes, receipts: list[bytes]) -> None: ...

    async def consume(self, *queues: bytes, count: int = 1, wait_seconds: int = 0) -> None:
        """Claim and ack exactly `count` messages of each queue, though a claim that races others may fall short."""
        for queue in queues:
            left = count
            while left:
                if receipts := await self.claim(queue, left, wait_seconds):
                    await self.ack(queue, receipts)
                    left -= len(receipts)


class Interface(Client):
    """A way to use Leasebus. A feature is described once, in these calls."""

    title: ClassVar[str]
    starts_processes: ClassVar[bool] = False

    def follow_up(self, queue: bytes) -> bytes:
        return envelopes(self.new_ids(1, queue), fields=repeat(b',"queue":"%b"' % queue))

    @abstractmethod
    async def ack_and_send(self, receipt: bytes, queue: bytes) -> None:
        """Ack, and with it send a new message to `queue`."""

    @abstractmethod
    async def submit(self, kind: Kind, ids: list[bytes]) -> object:
        """Send on the bus. A query's result is returned."""

    @abstractmethod
    async def list_ids(self, queue: bytes) -> list[str]: ...

    @abstractmethod
    async def redrive(self, queue: bytes) -> int:
        """Redrive failed messages, as many as one call does, and return their number."""


def envelopes(
    ids: list[bytes], size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN, separator: bytes = b","
) -> bytes:
    before, after = payload_template(size).split(b"%b")
    start, middle, end = b'{"name":"%b","operation_id":"' % NAME.encode(), b'","payload":' + before, b"}"
    return separator.join([b"".join((start, one, middle, one, after, next(fields), end)) for one in ids])


class _Sent(msgspec.Struct, gc=False):
    duplicate: bool


class _SentBatch(msgspec.Struct):
    results: list[_Sent]


class _Delivery(msgspec.Struct, gc=False):
    receipt: str
    operation_id: str
    payload: msgspec.Raw


class _Settled(msgspec.Struct, gc=False):
    status: int


class _Claimed(msgspec.Struct):
    deliveries: list[_Delivery]
    settled: list[_Settled] = []


class _SettledBatch(msgspec.Struct):
    results: list[_Settled]


class _Listed(msgspec.Struct, gc=False):
    operation_id: str


class _Page(msgspec.Struct):
    messages: list[_Listed]
    next_cursor: str | None = None


_SUBMIT = {Kind.COMMAND: b"POST /commands", Kind.EVENT: b"POST /events", Kind.QUERY: b"POST /queries"}

_sent = msgspec.json.Decoder(_Sent).decode
_sent_batch = msgspec.json.Decoder(_SentBatch).decode
_claimed = msgspec.json.Decoder(_Claimed).decode
_settled_batch = msgspec.json.Decoder(_SettledBatch).decode


class LeasebusClient(Interface):
    title = "HTTP"

    async def send(
        self, queue: bytes, count: int = 1, size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN
    ) -> None:
        body = envelopes(self.new_ids(count, queue), size, fields)
        if count == 1:
            results = [_sent(await self.connection.request(b"POST /queues/%b/messages" % queue, body))]
        else:
            line = b"POST /queues/%b/messages/batch" % queue
            results = _sent_batch(await self.connection.request(line, b'{"messages":[%b]}' % body)).results
        if results != [_Sent(duplicate=False)] * count:
            raise BenchError(f"{count} new messages were not all accepted as new")

    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        return await self.ack_and_claim([], queue, count, wait_seconds)

    async def ack_and_claim(self, receipts: list[bytes], queue: bytes, count: int, wait_seconds: int) -> list[bytes]:
        settle = b',"settle":%b' % _items(receipts, b"ack") if receipts else b""
        body = b'{"max_messages":%d,"wait_seconds":%d%b}' % (count, wait_seconds, settle)
        claimed = _claimed(await self.connection.request(b"POST /queues/%b/claim" % queue, body))
        _expect_settled(claimed.settled, receipts)
        deliveries = claimed.deliveries
        self.ledger.delivered(queue, [delivery.operation_id.encode() for delivery in deliveries])
        return [delivery.receipt.encode() for delivery in deliveries]

    async def ack(self, queue: bytes, receipts: list[bytes]) -> None:
        if len(receipts) == 1:
            await self.connection.request(b"POST /receipts/%b/ack" % receipts[0])
        else:
            await self.settle(receipts, b"ack")

    async def ack_and_send(self, receipt: bytes, queue: bytes) -> None:
        await self.connection.request(b"POST /receipts/%b/ack" % receipt, b'{"send":[%b]}' % self.follow_up(queue))

    async def submit(self, kind: Kind, ids: list[bytes]) -> object:
        return msgspec.json.decode(await self.connection.request(_SUBMIT[kind], envelopes(ids))).get("result")

    async def list_ids(self, queue: bytes) -> list[str]:
        ids, first = [], f"GET /queues/{queue.decode()}/messages?limit={MAX_BATCH_ITEMS}"
        line = first
        while True:
            page = msgspec.json.decode(await self.connection.request(line.encode()), type=_Page)
            ids += [message.operation_id for message in page.messages]
            if not page.next_cursor:
                return ids
            line = f"{first}&cursor={quote(page.next_cursor)}"

    async def redrive(self, queue: bytes) -> int:
        return int((await self.call(f"POST /queues/{queue.decode()}/redrive", {"state": "failed"}))["count"])

    async def settle(self, receipts: list[bytes], action: bytes) -> None:
        answer = await self.connection.request(b"POST /receipts/batch", b'{"items":%b}' % _items(receipts, action))
        _expect_settled(_settled_batch(answer).results, receipts)


class SettlingClient(LeasebusClient):
    """Sends each ack inside its next claim, as a worker's loop does."""

    def __init__(self, connection: Connection, ledger: Ledger) -> None:
        super().__init__(connection, ledger)
        self._unacked: list[bytes] = []

    @classmethod
    @asynccontextmanager
    async def crowd(cls, connections: list[Connection], ledger: Ledger) -> AsyncIterator[list[Self]]:
        async with super().crowd(connections, ledger) as clients:
            yield clients
            for client in clients:
                if client._unacked:
                    await client.settle(client._unacked, b"ack")

    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        receipts, self._unacked = self._unacked, []
        return await self.ack_and_claim(receipts, queue, count, wait_seconds)

    async def ack(self, queue: bytes, receipts: list[bytes]) -> None:
        self._unacked += receipts


def _items(receipts: list[bytes], action: bytes) -> bytes:
    start = b'{"action":"%b","receipt":"' % action
    return b'[%b%b"}]' % (start, (b'"},' + start).join(receipts))


def _expect_settled(results: list[_Settled], receipts: list[bytes]) -> None:
    if results != [_Settled(status=204)] * len(receipts):
        raise BenchError(f"not all of {len(receipts)} receipts were settled: {results[:10]}")


class _PeerPayload(msgspec.Struct, gc=False):
    id: str


class _PeerMessage(msgspec.Struct, gc=False):
    msg_id: int
    message: _PeerPayload


class _PeerRead(msgspec.Struct):
    messages: list[_PeerMessage]


class _PeerDeleted(msgspec.Struct):
    msg_ids: list[int]


_peer_read = msgspec.json.Decoder(_PeerRead).decode
_peer_deleted = msgspec.json.Decoder(_PeerDeleted).decode


class PeerClient(Client):
    """pgmq-api. It takes no id from a producer, so the ledger goes by the one in the payload."""

    async def send(
        self, queue: bytes, count: int = 1, size: int = PAYLOAD_BYTES, fields: Iterator[bytes] = PLAIN
    ) -> None:
        before, after = payload_template(size).split(b"%b")
        payloads = before + (after + b"," + before).join(self.new_ids(count, queue)) + after
        line = b"POST /v1/queues/%b/messages" % queue
        if count == 1:
            await self.connection.request(line, b'{"message":%b}' % payloads)
        else:
            await self.connection.request(line + b"/batch", b'{"messages":[%b]}' % payloads)

    async def claim(self, queue: bytes, count: int = 1, wait_seconds: int = 0) -> list[bytes]:
        line, wait = b"POST /v1/queues/%b/read" % queue, b""
        if wait_seconds:
            line, wait = line + b"-poll", b',"max_poll_seconds":%d' % wait_seconds
        answer = await self.connection.request(line, b'{"vt":300,"qty":%d%b}' % (count, wait))
        messages = _peer_read(answer).messages
        self.ledger.delivered(queue, [message.message.id.encode() for message in messages])
        return [b"%d" % message.msg_id for message in messages]

    async def ack(self, queue: bytes, receipts: list[bytes]) -> None:
        if len(receipts) == 1:
            await self.connection.request(b"DELETE /v1/queues/%b/messages/%b" % (queue, receipts[0]))
            return
        line = b"POST /v1/queues/%b/messages/delete" % queue
        answer = await self.connection.request(line, b'{"msg_ids":[%b]}' % b",".join(receipts))
        if len(_peer_deleted(answer).msg_ids) != len(receipts):
            raise BenchError(f"not every message was deleted: {answer[:500]!r}")
