"""Reading a request's body within the limits."""

import asyncio
from codecs import BOM_UTF8

from starlette.exceptions import HTTPException
from starlette.types import Message

from leasebus.model.errors import MalformedBody, TooLarge, Unavailable
from leasebus.model.limits import KIB, MIB

from .call import Call

STALL_SECONDS = 30
TOO_SLOW = "The request arrived too slowly, or stopped. Send it again."

_SMALL = 64 * KIB  # such a body is never refused for want of memory
_ALLOWANCE = 128 * MIB
_DROPPED = (
    "The server in front of Leasebus dropped the body, as uvicorn does when a request offers to upgrade to HTTP/2. "
    "Have the client use HTTP/1.1, or run uvicorn with `--http h11`."
)


class BodyReader:
    """Large bodies share one allowance, so that many at once get a 503 instead of exhausting memory."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._free = max(_ALLOWANCE, 2 * max_bytes)

    async def read(self, call: Call) -> bytes:
        """UTF-8 without a BOM, and `{}` if there is nothing."""
        declared = int(call.headers.get(b"content-length", b"")[-20:] or 0)  # the parser allows any leading zeros
        if declared > self._max_bytes:
            raise self._too_large()
        chunked = b"transfer-encoding" in call.headers
        try:
            if declared > _SMALL or chunked:
                self._check_room(declared)
                body = await self._read_rest(call, b"")
            else:
                message = await call.receive()  # it has usually arrived, so it gets no timer
                body = _piece(message)
                if message.get("more_body"):
                    body = await self._read_rest(call, body)
        except HTTPException as error:  # how an application around this one enforces its own limit
            raise (TooLarge if error.status_code == 413 else MalformedBody)(str(error.detail)) from None
        if len(body) > self._max_bytes:
            raise self._too_large()
        if not body and (declared or (chunked and b"upgrade" in call.headers)):
            raise MalformedBody(_DROPPED)  # taken for `{}`, an ack would succeed without what it sends

        if not body.isascii():
            try:
                body.decode()
            except UnicodeDecodeError as error:
                raise MalformedBody(
                    f"The body is not UTF-8 (see byte {error.start}). Save or encode it as UTF-8."
                ) from None
            body = body.removeprefix(BOM_UTF8)
        return body if body and not body.isspace() else b"{}"

    def release(self, call: Call) -> None:
        self._free += call.held_bytes
        call.held_bytes = 0

    async def _read_rest(self, call: Call, first: bytes) -> bytes:
        chunks, size = [first], len(first)
        # One deadline that data pushes back at a byte's worth each, so a trickle cannot hold memory for ever.
        try:
            async with asyncio.timeout(STALL_SECONDS) as deadline:
                while True:
                    message = await call.receive()
                    chunks.append(_piece(message))
                    size += len(chunks[-1])
                    if size > self._max_bytes:
                        raise self._too_large()
                    if size > max(_SMALL, call.held_bytes):
                        self._hold(call, size)
                    if not message.get("more_body"):
                        return b"".join(chunks)
                    now = asyncio.get_running_loop().time()
                    deadline.reschedule(min((deadline.when() or now) + len(chunks[-1]) / _SMALL, now + STALL_SECONDS))
        except TimeoutError:
            raise MalformedBody(TOO_SLOW) from None

    def _too_large(self) -> TooLarge:
        return TooLarge(f"The body is over {self._max_bytes:,} bytes. Send fewer messages at a time.")

    def _check_room(self, size: int) -> None:
        if size > self._free:
            raise Unavailable("Too many large requests are in progress. Repeat this one shortly.")

    def _hold(self, call: Call, size: int) -> None:
        """Only bytes that have arrived count, so a client that promises much and stalls holds nothing."""
        self._check_room(size - call.held_bytes)
        self._free -= size - call.held_bytes
        call.held_bytes = size


def _piece(message: Message) -> bytes:
    if message["type"] != "http.request":
        raise MalformedBody("The connection closed before the body was complete.")
    piece: bytes = message.get("body", b"")
    return piece
