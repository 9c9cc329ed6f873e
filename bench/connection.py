"""The least HTTP/1.1 that will do, because a general client would cost more than the server."""

import asyncio
import re

from bench import BenchError

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    """One kept-alive loopback connection, with one request in flight at a time."""

    def __init__(self, port: int, key: str | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._port = port
        self.url, self.key = f"http://127.0.0.1:{port}", key
        headers = f"Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
        if key:
            headers += f"Authorization: Bearer {key}\r\n"
        self._template = b"%b HTTP/1.1\r\n" + headers.encode() + b"%bContent-Length: %d\r\n\r\n%b"
        self._answer: asyncio.Future[bytes] = self._loop.create_future()
        self._answer.cancel()
        self._line = b""
        self._head = b""
        self._body: list[bytes] = []
        self._missing: int | None = None  # Bytes of the body still to come; None until the head is whole.

    async def open(self) -> None:
        self._transport, _ = await self._loop.create_connection(lambda: self, "127.0.0.1", self._port)

    def close(self) -> None:
        self._transport.abort()

    def request(self, line: bytes, body: bytes = b"", headers: bytes = b"") -> asyncio.Future[bytes]:
        """Send `line`, such as `GET /ready`. The answer is a 2xx's body; any other is a `BenchError`."""
        if self._transport.is_closing():
            raise BenchError(f"{line.decode()}: the service closed the connection")
        self._line = line
        self._answer = self._loop.create_future()
        self._transport.write(self._template % (line, headers, len(body), body))
        return self._answer

    def data_received(self, data: bytes) -> None:
        if self._missing is None:
            self._head, whole, data = (self._head + data).partition(b"\r\n\r\n")
            if not whole:
                return
            length = CONTENT_LENGTH.search(self._head)
            if not length and self._head[9:12] != b"204":
                self._fail(f"no Content-Length in {self._head!r}")
                return
            self._missing = int(length[1]) if length else 0
        self._body.append(data)
        self._missing -= len(data)
        if self._missing:
            return
        status, body = self._head[9:12], b"".join(self._body)
        self._head, self._body, self._missing = b"", [], None
        if not status.startswith(b"2"):
            self._fail(f"{status.decode()} {body[:500].decode(errors='replace')}")
        elif not self._answer.done():
            self._answer.set_result(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("the service closed the connection")

    def _fail(self, cause: str) -> None:
        if not self._answer.done():
            self._answer.set_exception(BenchError(f"{self._line.decode()}: {cause}"))
