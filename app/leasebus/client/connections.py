"""One HTTP/1.1 connection, for asyncio or blocking, with llhttp as the parser.

A general HTTP client spends more CPU on a request than the service does, which halves the rate of a lone caller.
"""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Protocol, Self, cast

import httptools

_READ_BYTES = 65_536


class Response:
    """Reads the answers of one connection, one at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.expect()

    def expect(self, *, head_only: bool = False) -> None:
        self.status = 0
        self.reason = b""
        self.is_whole = self.keeps_alive = False
        self._head_only = head_only
        self._has_length = False
        self._parts: list[bytes] = []

    def take_body(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)

    def feed(self, data: bytes) -> None:
        """No data means that the other end has closed."""
        if not data:
            if not self.status or self._has_length:
                raise ConnectionResetError("the connection was closed")
            self.is_whole = True  # a body of no stated length ends with its connection
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keeps_alive = False
            if not self.is_whole:
                raise ConnectionError("the answer is not HTTP") from None

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ConnectionError("an answer that was not asked for")

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.is_whole = self._head_only and self.status >= 200

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self.status < 200:  # the real answer follows
            self.expect(head_only=self._head_only)
        else:
            self.is_whole, self.keeps_alive = True, self._parser.should_keep_alive()


class Connection(Protocol):
    """Every failure is an `OSError`, after which the connection can only be closed."""

    @classmethod
    async def open(cls, host: str, port: int, seconds: float) -> Self: ...

    async def start_tls(self, context: ssl.SSLContext, host: str, seconds: float) -> None: ...

    async def exchange(self, request: bytes, seconds: float, *, head_only: bool = False) -> Response:
        """It times out after `seconds` of silence. The response is good until the next exchange."""

    def close(self) -> None: ...


class BlockingConnection:
    """Its coroutines never suspend."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._response = Response()

    @classmethod
    async def open(cls, host: str, port: int, seconds: float) -> Self:
        connection = cls(socket.create_connection((host, port), seconds))
        connection._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    async def start_tls(self, context: ssl.SSLContext, host: str, seconds: float) -> None:
        self._socket.settimeout(seconds)
        self._socket = context.wrap_socket(self._socket, server_hostname=host)
        self._response = Response()

    async def exchange(self, request: bytes, seconds: float, *, head_only: bool = False) -> Response:
        response = self._response
        response.expect(head_only=head_only)
        self._socket.settimeout(seconds)
        is_sent = False
        with suppress(ConnectionError, ssl.SSLError):  # a server that refuses a large body answers, then hangs up
            self._socket.sendall(request)
            is_sent = True
        while not response.is_whole:
            response.feed(self._socket.recv(_READ_BYTES))
        response.keeps_alive &= is_sent
        return response

    def close(self) -> None:
        self._socket.close()

    __del__ = close  # a client need not be closed


class AsyncConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._response = Response()
        self._answered: asyncio.Future[None] | None = None
        self._heard_at = 0.0

    @classmethod
    async def open(cls, host: str, port: int, seconds: float) -> Self:
        async with asyncio.timeout(seconds):
            transport, connection = await asyncio.get_running_loop().create_connection(cls, host, port)
        connection._transport = transport
        return connection

    async def start_tls(self, context: ssl.SSLContext, host: str, seconds: float) -> None:
        async with asyncio.timeout(seconds):
            transport = await self._loop.start_tls(self._transport, self, context, server_hostname=host)
        self._transport = cast(asyncio.Transport, transport)
        self._response = Response()

    async def exchange(self, request: bytes, seconds: float, *, head_only: bool = False) -> Response:
        if self._transport.is_closing():
            raise ConnectionResetError("the connection was closed")
        self._response.expect(head_only=head_only)
        self._answered = self._loop.create_future()
        self._transport.write(request)
        self._timer = self._loop.call_later(seconds, self._check_silence, seconds)
        try:
            await self._answered
        finally:
            self._timer.cancel()
        if self._transport.is_closing() or self._transport.get_write_buffer_size():
            self._response.keeps_alive = False
        return self._response

    def close(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._answered is None or self._answered.done():
            self._response.keeps_alive = False
            if data and self._answered:  # such as the 408 with which some proxies end an idle connection
                self.close()
            return
        self._heard_at = self._loop.time()
        try:
            self._response.feed(data)
        except OSError as error:
            self._fail(error)
        else:
            if self._response.is_whole:
                self._answered.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._fail(exc if isinstance(exc, OSError) else ConnectionError(str(exc)))
        self.data_received(b"")

    def _check_silence(self, seconds: float) -> None:
        if (left := self._heard_at + seconds - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left, self._check_silence, seconds)
        else:
            self._fail(TimeoutError())

    def _fail(self, error: OSError) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_exception(error)
