"""From a broker into a queue or onto the bus: store, and only then acknowledge."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from uuid import uuid4

import msgspec

from leasebus.bus import Bus
from leasebus.model.envelope import Envelope, PreparedMessage, prepare
from leasebus.model.errors import LeasebusError, OperationConflict, Unavailable
from leasebus.model.limits import MIB, Limits
from leasebus.model.states import Kind
from leasebus.queues import Queues, StatementFailed

from . import wire
from .config import Inbound
from .links import Inlet
from .relay import Relay, unless
from .wire import Arrival

log = logging.getLogger("leasebus.transports")

REFUSED = "leasebus.refused"

_POISON_TRIES = 5
_KEPT_HEADERS = 32
_KEPT_HEADER_BYTES = 1024
_REFUSED_LIMITS = Limits(payload_bytes=MIB, metadata_bytes=MIB)  # escaping can swell the headers sixfold


class InboundRelay(Relay[Inbound, Inlet]):
    def __init__(self, name: str, config: Inbound, link: Inlet, queues: Queues, bus: Bus, emptied: Sequence[str]):
        """`emptied` are the queues that have an outbound transport."""
        super().__init__(name, config, link, queues)
        self._bus = bus
        self._emptied = emptied
        self._origins: dict[bytes, str] = {}

    async def _work(self, secret: bytes) -> None:
        self._origins = {wire.origin_of(queue, secret).encode(): queue for queue in self._emptied}
        while not self._stopping.done():
            arrivals = await unless(self._stopping, self._link.receive())
            # Held rather than handed back while the database is away: brokers count redeliveries against a limit.
            refused = await self._persist(partial(self._store, arrivals))
            for arrival, reason in refused:
                reason = self.monitor.failed(reason)
                await self._persist(partial(self._keep, arrival, reason))
            self.monitor.relayed += len(arrivals) - len(refused)
            await unless(self._stopping, self._link.acknowledge(), grace=1)
            self.monitor.up()

    async def _store(self, arrivals: Sequence[Arrival]) -> list[tuple[Arrival, str]]:
        """Store in order what can be stored, and return the rest with the reasons. Raises if the fault is ours."""
        if len(arrivals) == 1:
            reason = await self._store_alone(arrivals[0])
            return [(arrivals[0], reason)] if reason else []
        try:
            await self._queues.sends.send(await self._drafts(arrivals))
        except Unavailable:
            raise
        except Exception:
            middle = len(arrivals) // 2
            return await self._store(arrivals[:middle]) + await self._store(arrivals[middle:])
        return []

    async def _store_alone(self, arrival: Arrival) -> str | None:
        """Returns why it is refused, if it is.

        An unexpected error is the message's fault only if it keeps coming while a blank message would be stored.
        """
        for _ in range(_POISON_TRIES):
            drafts: list[PreparedMessage] = []
            try:
                drafts = await self._drafts([arrival])
                await self._queues.sends.send(drafts)
                return None
            except (Unavailable, OSError):
                raise
            except LeasebusError as refusal:
                return refusal.detail
            except Exception as error:
                if not drafts and isinstance(error, StatementFailed):  # in a mere read
                    raise
                failure = error
            for failed in drafts:
                await self._try_blank(failed)
        reason = f"It could not be stored ({type(failure).__name__}). The log says more."
        await self._keep(arrival, reason)  # raises if the fault is at the commit, which a blank does not reach
        log.error("Transport %s could not store a message", self.monitor.name, exc_info=failure)
        return reason

    async def _try_blank(self, like: PreparedMessage) -> None:
        """Raise unless a message with nothing of the sender's in it could be stored in the same places."""
        envelope = Envelope(operation_id=str(uuid4()), name=REFUSED, group=REFUSED if like.group else None)
        blank = prepare(envelope, like.queues, _REFUSED_LIMITS)
        blank.routed = like.routed
        await self._queues.sends.rehearse(blank)

    async def _drafts(self, arrivals: Sequence[Arrival]) -> list[PreparedMessage]:
        config, spelling = self._config, self._link.spelling
        drafts = await self._bus.prepare([(wire.envelope_of(a, spelling, config), config.queue, "") for a in arrivals])
        # An echo is a duplicate only while its tombstone lasts. The mark holds whatever the retention.
        for arrival, drafted in zip(arrivals, drafts, strict=True):
            left = self._origins.get(arrival.headers.get(spelling.origin, b""))
            if left in drafted.queues:
                drafted.queues = tuple(queue for queue in drafted.queues if queue != left)
        return drafts

    async def _keep(self, arrival: Arrival, reason: str) -> None:
        """Put a refused message in the queue for those, in parts if its body is over the limit."""
        spelling, header = self._link.spelling, arrival.headers.get
        identity = (header(key, b"") for key in (spelling.name, spelling.version, spelling.kind, spelling.metadata))
        id = wire.digest(self.monitor.name.encode(), arrival.id, *identity, arrival.body)
        context = {
            "transport": self.monitor.name,
            "reason": reason,
            "id": wire.as_id(arrival.id),
            "group": wire.as_id(arrival.group) if arrival.group else None,
            "headers": {
                _shown(key.encode(errors="replace")): _shown(value)
                for key, value in islice(arrival.headers.items(), _KEPT_HEADERS)
            },
        }
        size = min(self._queues.limits.payload_bytes, _REFUSED_LIMITS.payload_bytes)
        starts = range(0, len(arrival.body) or 1, size)
        for part, start in enumerate(starts, 1):
            envelope = Envelope(
                operation_id=f"{id}-{part}",
                name=REFUSED,
                kind=Kind.EVENT,
                payload_base64=arrival.body[start : start + size],
                metadata=msgspec.Raw(msgspec.json.encode(context | {"part": part, "parts": len(starts)})),
            )
            with suppress(OperationConflict):  # kept before, and redelivered with other headers
                await self._queues.sends.send([prepare(envelope, (self._config.refused_queue,), _REFUSED_LIMITS)])


def _shown(value: bytes) -> str:
    return value[:_KEPT_HEADER_BYTES].decode(errors="backslashreplace")
