"""The one bus under the other three. It takes only envelopes."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import UNSET

from leasebus.model.envelope import Envelope
from leasebus.model.errors import Unavailable, invalid
from leasebus.model.limits import MAX_WAIT_SECONDS
from leasebus.model.outbox import REFUSED_QUEUE
from leasebus.model.states import Cause, Kind, State

from ..blocking import sleep
from ..clients import AsyncClient
from ..errors import MessageFailed
from ..transactional import outbox
from .handlers import Handlers
from .in_process import Job


class Ticket(Protocol):
    async def result(self, timeout_seconds: float) -> bytes:
        """The JSON that the handler returned. Raises `MessageFailed` or `TimeoutError`."""


class MessageBus:
    def __init__(self, handlers: Handlers, client: AsyncClient | None) -> None:
        self._handlers = handlers
        self.client = client

    async def send(self, envelope: Envelope, connection: Any = None) -> Ticket:
        """Hand a command or an event to the service, or to this process; from a handler, to its ack."""
        if connection is not None:
            return await self._write_to_outbox(envelope, connection)
        if self._handlers.defer(envelope):
            return _WithAck()
        if self.client is None:
            job = Job(self._handlers, envelope)
            await job.accept()
            return job
        try:
            await (self.client.publish(envelope) if envelope.kind is Kind.EVENT else self.client.dispatch(envelope))
        except Unavailable as error:
            error.add_note(f"To repeat it safely, pass operation_id={envelope.operation_id!r}.")
            raise
        return _OnService(self.client, envelope)

    async def ask(self, envelope: Envelope, timeout_seconds: float) -> bytes:
        """Send a query at once, even from a handler, and return its result."""
        if not 0 < timeout_seconds <= MAX_WAIT_SECONDS:
            raise invalid("", "timeout_seconds", f"must be more than 0 and at most {MAX_WAIT_SECONDS} for a query.")
        ticket = Job(self._handlers, envelope) if self.client is None else _OnService(self.client, envelope)
        return await ticket.result(timeout_seconds)

    async def _write_to_outbox(self, envelope: Envelope, connection: Any) -> Ticket:
        if self.client is None:
            raise RuntimeError(
                "`connection` needs a service to empty the outbox, and this bus runs in process. "
                "Give it a URL, or in tests use the `leasebus` fixture."
            )
        await outbox.insert(connection, [envelope], envelope.kind or Kind.COMMAND)
        return _InOutbox(self.client, envelope)


class _WithAck:
    async def result(self, timeout_seconds: float) -> bytes:
        raise RuntimeError(
            "A handler cannot wait for a command that it dispatched: the command goes out once the handler returns. "
            "Execute a query instead, or handle an event that the command publishes."
        )


@dataclass
class _InOutbox:
    """Waits for the message to arrive before anything else: sending it again would not wait for the commit."""

    client: AsyncClient
    envelope: Envelope

    async def result(self, timeout_seconds: float) -> bytes:
        name, id, deadline = self.envelope.name, self.envelope.operation_id, time.monotonic() + timeout_seconds
        while name not in (found.name for found in await self.client.find_messages(id)):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{name} {id} did not leave the outbox in {timeout_seconds:g} s. "
                    f"Commit before waiting, and check the queue {REFUSED_QUEUE}."
                )
            await sleep(0.02)
        return await _OnService(self.client, self.envelope).result(deadline - time.monotonic())


@dataclass
class _OnService:
    """Waits by sending again, which stores nothing new and needs no right to read the queue."""

    client: AsyncClient
    envelope: Envelope

    async def result(self, timeout_seconds: float) -> bytes:
        is_query = self.envelope.kind is Kind.QUERY
        send = self.client.query if is_query else self.client.dispatch
        deadline = time.monotonic() + timeout_seconds
        while True:
            # A wait of zero would not look at the outcome.
            wait = min(max(deadline - time.monotonic(), 0.001), MAX_WAIT_SECONDS)
            answer = await send(self.envelope, wait_seconds=wait)
            if answer.state is State.COMPLETED:
                return b"null" if answer.result is UNSET else bytes(answer.result)
            if answer.state is State.CANCELLED:
                raise MessageFailed(self.envelope, None, "It was cancelled.")
            if answer.error and not (is_query and answer.error.cause is Cause.EXPIRED):
                raise MessageFailed(self.envelope, answer.error.cause, answer.error.reason)
            if answer.error or time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{self.envelope.name} {self.envelope.operation_id} did not finish in {timeout_seconds:g} s. "
                    f"Check that a worker serves {', '.join(answer.queues)}."
                )
            await sleep(0.1)  # a wait ends early if the service is stopping, or the message was removed
