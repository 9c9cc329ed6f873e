"""How `leasebus serve` runs uvicorn: with limits on what a client can hold, and one packet for a small answer.

uvicorn has no public hooks for these, so this module, and no other, builds on its internals. pyproject.toml bounds
its version, and tests/limits/test_connections.py covers each override. The application works without any of it.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar, cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from leasebus.model.errors import LeasebusError, MalformedBody, TooLarge
from leasebus.model.limits import KIB, MIB

from .body import STALL_SECONDS, TOO_SLOW
from .call import Reply

_MAX_HEAD = 128 * KIB
_MAX_HEADERS = 200
_MAX_PIPELINED = 100
_MAX_UNSENT = 128 * MIB  # over all connections
_JOIN_BELOW = 256 * KIB


class Server(uvicorn.Server):
    """Leaves signals to its caller, which sets `leaving` to stop it."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self.leaving = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second. The `Date` header needs only one."""
        self.listening.set()
        while not self.leaving.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.leaving.wait()


class _Transport:
    """The transport as uvicorn sees it, so that it closes by our rules."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport = transport
        self.close = close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():  # uvloop would raise, and uvicorn hears of an abort only later
            self._transport.write(data)


class _StopParsing(Exception):
    """The only way out of the parser from one of its callbacks."""


class Connection(HttpToolsProtocol):
    _congested: ClassVar[dict["Connection", None]] = {}  # those with unsent answers, longest first

    _head_bytes = 0  # read since the last whole head or piece of body; a chunked body's trailers count too
    _ignoring_input = False  # the connection is closing, and serves no further request
    _ahead: RequestResponseCycle | None = None  # the request being served, if others are pipelined behind it
    _used = True  # since the last check for idleness
    _start: Any = None  # the status and headers of the answer being sent, held until its body comes
    _read_timer: asyncio.TimerHandle | None = None
    _send_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._socket = transport
        super().connection_made(cast(asyncio.Transport, _Transport(transport, self._close)))
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ignoring_input = True
        self._stop_read_timer()
        self._end_congestion()
        self._idle_timer.cancel()
        _disconnect(self._ahead)  # uvicorn tells only the last
        super().connection_lost(exc)

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._ignoring_input:
            return
        self._used = True
        self._head_bytes += len(data)
        try:
            self._parse(data)
            if self._head_bytes:
                self._check_head(self._head_bytes)
        except (httptools.HttpParserError, _StopParsing):
            if not self._ignoring_input:
                self._refuse(MalformedBody("The request is not valid HTTP/1.1, or its URL is over 64 KiB."))
            return

        cycle = self.cycle
        if cycle and not cycle.response_complete:
            if self._read_timer:
                self._stop_read_timer()
            if not cycle.more_body:
                return
        # A body has this long for each piece. A head has it in all, as has the rest of a request that was refused.
        if self._read_timer is None:
            self._start_read_timer()

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer to upgrade, and the parser then skips the body: an ack
                # would lose what it sends. Decline, by reading the request again without the offer.
                headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
                if len(headers) == len(self.headers):  # CONNECT
                    raise _StopParsing from None
                version = self.parser.get_http_version().encode()
                line = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
                data = b"".join([line, *headers, b"\r\n", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
        return None

    def _should_upgrade(self) -> bool:
        """Makes uvicorn pass over a request that offers an upgrade, which `_parse` then deals with."""
        return True

    def on_headers_complete(self) -> None:
        # The last read may have held a body as well, so a large count calls for a true one.
        if self._head_bytes > _MAX_HEAD or len(self.headers) > _MAX_HEADERS:
            self._check_head(len(self.url) + sum(len(name) + len(value) for name, value in self.headers))
        self._head_bytes = 0
        if (last := self.cycle) and not last.response_complete:
            if not self.pipeline:
                self._ahead = last
            elif len(self.pipeline) == _MAX_PIPELINED:
                # uvicorn would read on after every answer, and queue without limit. Told that the connection
                # is closing, a client sends the rest again on another.
                last.keep_alive = False
                self._ignoring_input = True
                self._stop_read_timer()
                raise _StopParsing
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _check_head(self, size: int) -> None:
        if size > _MAX_HEAD or len(self.headers or ()) > _MAX_HEADERS:
            self._refuse(TooLarge(f"A request may have {_MAX_HEADERS} headers, of {_MAX_HEAD:,} bytes in all."))
            raise _StopParsing

    def _start_read_timer(self) -> None:
        self._read_timer = self.loop.call_later(STALL_SECONDS, self._stalled)

    def _stop_read_timer(self) -> None:
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None

    def _stalled(self) -> None:
        cycle = self.cycle
        if self._ignoring_input:
            self._socket.close()
        elif self.pipeline or self.flow.read_paused:  # it is we who are not reading
            self._start_read_timer()
        elif cycle is None or not cycle.response_complete or cycle.scope is not self.scope:
            self._refuse(MalformedBody(TOO_SLOW))
        else:
            self._socket.close()

    # Closing

    def _refuse(self, error: LeasebusError) -> None:
        """Answer the request that is being read, unless the answer could be taken for another's, and hang up."""
        cycle = self.cycle
        in_body = cycle is not None and cycle.more_body and cycle.scope is self.scope
        if not self.pipeline and (not cycle.response_started if in_body else cycle is None or cycle.response_complete):
            reply = Reply.refusing(error)
            headers = [*self.server_state.default_headers, *reply.all_headers()]
            self.transport.write(_head(reply.status, headers, keep_alive=False) + reply.body)
        _disconnect(self._ahead)
        _disconnect(cycle)
        self.pipeline.clear()
        self.cycle = self.scope = self.headers = None  # type: ignore[assignment]
        self._linger()

    def _close(self) -> None:
        cycle = self.cycle
        after_last_answer = cycle and cycle.response_complete and not cycle.keep_alive
        if after_last_answer and (cycle.more_body or self._ignoring_input) and not self._socket.is_closing():
            self.cycle = None  # type: ignore[assignment]
            self._linger()
        else:
            self._socket.close()

    def _close_if_idle(self) -> None:
        """One timer that repeats, where uvicorn would set and cancel one for each request."""
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        if not self._used and (self.cycle is None or self.cycle.response_complete):
            self._socket.close()
        self._used = False

    def _linger(self) -> None:
        """Closing with input unread resets the connection, and a client that is still writing loses its answer."""
        self._ignoring_input = True
        self._stop_read_timer()
        if not self._socket.is_closing():
            self._socket.write_eof()
            self.flow.resume_reading()
            self._start_read_timer()

    # Writing

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.tasks.add(self.loop.create_task(self._run(cycle, app)))

    async def _run(self, cycle: RequestResponseCycle, app: Any) -> None:
        try:
            await app(cycle.scope, cycle.receive, partial(self._send, cycle))
        except Exception:
            self.logger.exception("A page failed")  # the gateway logs and answers the API's own faults
        finally:
            self.tasks.discard(asyncio.current_task(self.loop))  # cheaper than uvicorn's callback
            if not (cycle.response_complete or cycle.disconnected):
                self._socket.close()

    async def _send(self, cycle: RequestResponseCycle, message: Any) -> None:
        """ASGI's `send`. An answer whose body comes whole, and so with its length, goes out in one write.

        uvicorn's own, which sends the rest, writes the head apart and checks each header again.
        """
        start, self._start = self._start, None
        if message["type"] == "http.response.start":
            self._start = message
        elif start is None or message.get("more_body") or self.flow.write_paused:
            if start:
                await cycle.send(start)
            await cycle.send(message)
        elif cycle.disconnected or self._socket.is_closing():
            cycle.disconnected = True
        else:
            head = _head(start["status"], [*cycle.default_headers, *start["headers"]], keep_alive=cycle.keep_alive)
            body = b"" if cycle.scope["method"] == "HEAD" else message.get("body", b"")
            if len(body) < _JOIN_BELOW:
                self._socket.write(head + body)
            else:
                self._socket.writelines((head, body))
            cycle.response_started = cycle.response_complete = True
            cycle.message_event.set()
            if not cycle.keep_alive:
                self._close()
            self.on_response_complete()

    def on_response_complete(self) -> None:
        self._used = True
        if self.pipeline:
            self._ahead = self.pipeline[-1][0]
            super().on_response_complete()
            return
        if self.cycle and self.cycle.body:  # refused, and never read
            self.cycle.body = bytearray()
        if self.flow.read_paused and not self._socket.is_closing():
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._congested[self] = None
        self._expect_progress(None)
        unsent = sum(connection.transport.get_write_buffer_size() for connection in self._congested)
        while unsent > _MAX_UNSENT and (slowest := next(iter(self._congested))) is not self:
            unsent -= slowest.transport.get_write_buffer_size()
            slowest._end_congestion()
            slowest.transport.abort()

    def resume_writing(self) -> None:
        self._end_congestion()
        super().resume_writing()

    def _expect_progress(self, unsent_before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            self._send_timer = self.loop.call_later(STALL_SECONDS, self._expect_progress, unsent)

    def _end_congestion(self) -> None:
        self._congested.pop(self, None)
        if self._send_timer:
            self._send_timer.cancel()


def _head(status: int, headers: list[tuple[bytes, bytes]], *, keep_alive: bool) -> bytes:
    head = STATUS_LINE[status]
    for header in headers:
        head += b"%b: %b\r\n" % header
    return head + (b"\r\n" if keep_alive else b"connection: close\r\n\r\n")


def _disconnect(cycle: RequestResponseCycle | None) -> None:
    if cycle and not cycle.response_complete:
        cycle.disconnected = True
        cycle.message_event.set()
