"""The one way from an envelope to a draft, and the three kinds of message as layers over it."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import asdict

from leasebus.model.dispatch import QUERY_WAIT_SECONDS, Dispatched
from leasebus.model.envelope import Envelope, PreparedMessage, prepare
from leasebus.model.errors import NotFound, invalid
from leasebus.model.route import ExplainRequest, Explanation
from leasebus.model.states import FINISHED, Cause
from leasebus.model.times import from_seconds
from leasebus.queues import Queues

from .message_types import MessageTypes
from .routes import Routes
from .schedules import Schedules


class Bus:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.routes = Routes(queues)
        self.types = MessageTypes(queues)
        self.schedules = Schedules(queues, self.types, self.prepare)

    def start(self) -> None:
        """Begin the background work."""
        self.schedules.start()

    async def prepare(
        self, addressed: Iterable[tuple[Envelope, str | None, str]], traceparent: bytes | None = None
    ) -> list[PreparedMessage]:
        """Check envelopes, each with its queue (or None, to be routed) and its path in the request."""
        if not self._queues.peers.current:
            await self._queues.peers.renew()
        drafts = []
        for envelope, queue, path in addressed:
            checked = prepare(envelope, () if queue is None else (queue,), self._queues.limits, path, traceparent)
            if queue is None:
                checked.routed = True
                checked.queues = self.routes.table.queues(checked.kind, envelope.name, checked.metadata)
            drafts.append(checked)
        if self.types.registered:
            await self._hold_to_types(drafts)
        return drafts

    async def dispatch(self, drafts: Sequence[PreparedMessage]) -> list[Dispatched]:
        """Store every copy of every draft, or none."""
        accepted = await self._queues.sends.send(drafts)
        return [
            Dispatched(draft.operation_id.decode(), each.duplicate, list(each.queues))
            for draft, each in zip(drafts, accepted, strict=True)
        ]

    async def command(
        self, draft: PreparedMessage, wait: float, abandon: asyncio.Future[None] | None
    ) -> Awaitable[Dispatched]:
        """Dispatch a draft. Awaiting the answer adds its outcome, if that comes within `wait` seconds.

        The two steps let the caller drop the payload before a long wait.
        """
        (sent,) = await self.dispatch([draft])
        return self._outcome(sent, draft.name.decode(), wait, abandon, ends_with_wait=False)

    async def query(
        self, draft: PreparedMessage, wait: float, abandon: asyncio.Future[None] | None
    ) -> Awaitable[Dispatched]:
        """Like a command, but it expires with its wait. Without a wait, it lives as long as the usual one."""
        if draft.available_at is None:
            delay, field = draft.delay, "delay_seconds"
        else:
            delay, field = max(0, draft.available_at - await self._queues.now()), "available_at"
        life = max(1, from_seconds(wait or QUERY_WAIT_SECONDS)) - delay
        if life <= 0:
            raise invalid(draft.path, field, "lies past the end of the query's wait, when it expires. Send it later.")
        draft.ttl = min(draft.ttl or life, life)
        draft.transient = True

        (sent,) = await self.dispatch([draft])
        ends_with_wait = not sent.duplicate and draft.ttl == life
        return self._outcome(sent, draft.name.decode(), wait, abandon, ends_with_wait=ends_with_wait)

    async def _outcome(
        self, sent: Dispatched, name: str, wait: float, abandon: asyncio.Future[None] | None, *, ends_with_wait: bool
    ) -> Dispatched:
        if wait and sent.queues:
            with suppress(NotFound):  # the bus remembers an id for longer than a queue may keep its message
                message = await self._queues.message(sent.queues[0], sent.operation_id, wait, abandon)
                # A query and its wait end together, and give one answer whichever was first.
                timed_out = ends_with_wait and message.error and message.error.cause is Cause.EXPIRED
                # By now the id may even name another message there, whose result is not for this caller.
                if message.state in FINISHED and message.name == name and not timed_out:
                    sent.state, sent.result, sent.error = message.state, message.result, message.error
        return sent

    async def explain(self, request: ExplainRequest) -> Explanation:
        await self._queues.definitions.refresh()
        request.operation_id = request.operation_id or "unsent"
        checked = prepare(Envelope(**asdict(request)), (), self._queues.limits)
        explanation = self.routes.explain(checked)
        for refusal in (await self.types.refusals([checked])).values():
            explanation.refusal = refusal.detail
        return explanation

    async def _hold_to_types(self, drafts: Sequence[PreparedMessage]) -> None:
        """A repeat is let through: its type may have changed since, and a refusal would say it was never stored."""
        if refusals := await self.types.refusals(drafts):
            indexes = sorted(refusals)
            await self._queues.definitions.refresh()
            answers = await self._queues.sends.judge([drafts[index] for index in indexes])
            for index, answer in zip(indexes, answers, strict=True):
                if isinstance(answer, Exception) or not answer.duplicate:
                    raise refusals[index]
