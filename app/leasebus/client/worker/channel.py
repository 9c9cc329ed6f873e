"""What a supervisor and a handler process say to each other, over a pair of sockets."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from leasebus.model.delivery import Delivery, SettleItem
from leasebus.model.limits import Limits

from .options import Options

HEARTBEAT_SECONDS = 0.25

_HEADER_BYTES = 8  # the length of the JSON that follows


class Assignment(Struct):
    """What a handler process is started with."""

    target: str
    options: Options
    url: str | None = None
    instrument: str = "contextlib:nullcontext"  # names the context manager that the process runs in


class Start(Struct, tag=True):
    deliveries: list[Delivery]
    limits: Limits | None


class Interrupt(Struct, tag=True):
    receipt: str
    lease_lost: bool


class Cancel(Struct, tag=True):
    receipt: str


class Leave(Struct, tag=True):
    """Exit now."""


class Loaded(Struct, tag=True):
    client: bytes  # pickled: only the application's code knows which service its bus uses, and with which key
    queues: list[str]
    time_limits: list[tuple[tuple[str, int] | None, float | None]]


class NotLoaded(Struct, tag=True):
    reason: str


class Report(Struct, tag=True):
    """Sent when handlers end, and as a heartbeat."""

    progress: dict[str, Raw]  # by receipt
    outcomes: list[SettleItem]
    stuck: list[str]
    peak_bytes: int
    signalled: bool


Order = Start | Interrupt | Cancel | Leave
News = Loaded | NotLoaded | Report


class Channel(asyncio.Protocol):
    def __init__(self, incoming: Any, receive: Callable[[Any], None]) -> None:
        """`incoming` is `Order` or `News`."""
        self._decoder = msgspec.json.Decoder(incoming)
        self._receive = receive
        self._buffer = bytearray()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def open(self, end: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=end)

    def send(self, message: Order | News) -> None:
        if not self._transport.is_closing():
            body = msgspec.json.encode(message)
            self._transport.write(len(body).to_bytes(_HEADER_BYTES) + body)

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= (end := _HEADER_BYTES + int.from_bytes(self._buffer[:_HEADER_BYTES])):
            body = bytes(self._buffer[_HEADER_BYTES:end])
            del self._buffer[:end]
            self._receive(self._decoder.decode(body))

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)
