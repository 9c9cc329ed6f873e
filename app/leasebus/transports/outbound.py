"""From a queue to the other side: claim, publish, and ack only what was confirmed."""

import asyncio
from collections.abc import Sequence
from functools import partial

from leasebus.model import raw_json, times
from leasebus.model.delivery import ClaimRequest, Delivery
from leasebus.model.errors import LeasebusError, invalid
from leasebus.model.limits import MAX_WAIT_SECONDS
from leasebus.model.raw_json import as_json
from leasebus.model.settlement import Settlement
from leasebus.model.states import Action

from . import wire
from .config import Outbound
from .connectors import Confirmed, Failed, Outage, Outlet, PublishOutcome
from .monitor import describe
from .relay import Interrupted, Relay, unless

_SETTLE_SECONDS = 30  # of lease beyond the timeout, so that no lease needs extending
_STOP_SECONDS = 5
_IDLE_SECONDS = 0.05


class OutboundRelay(Relay[Outbound, Outlet]):
    def _connected(self, last_error: Exception | None) -> None:
        if self._connector.probes or not isinstance(last_error, Outage):
            self.monitor.up()

    async def _work(self) -> None:
        origin = wire.origin_of(self._config.queue, self._queues.secret)
        halt: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        watch = asyncio.create_task(unless(self._stopping, self._connector.watch()))
        publishers = [asyncio.create_task(self._publisher(origin, halt)) for _ in range(self._connector.concurrency)]
        ended, _ = await asyncio.wait([watch, *publishers], return_when=asyncio.FIRST_COMPLETED)
        first = ended.pop()
        if (error := first.exception()) and not isinstance(error, Interrupted):
            self.monitor.down(error)  # now, rather than once the other publishers have timed out
        halt.set_result(None)
        watch.cancel()
        await asyncio.gather(watch, *publishers, return_exceptions=True)
        first.result()

    async def _publisher(self, origin: str, halt: asyncio.Future[None]) -> None:
        """Publishers cannot reorder a group, because a queue leases one message of a group at a time."""
        request = ClaimRequest(
            max_messages=self._connector.batch,
            lease_seconds=self._config.timeout_seconds + _SETTLE_SECONDS,
            wait_seconds=MAX_WAIT_SECONDS,
        )
        while not halt.done():
            deliveries = await self._queues.claim(self._config.queue, request, abandon=halt)
            if not deliveries:  # claims stop waiting as soon as the service begins to stop
                await asyncio.wait([halt], timeout=_IDLE_SECONDS)
                continue
            outcomes = await self._publish(deliveries, origin)
            settlements = list(map(self._settlement, deliveries, outcomes))
            await self._persist(partial(self._queues.settlements.settle, settlements))
            self.monitor.relayed += sum(settlement.action is Action.ACK for settlement in settlements)
            for outcome in outcomes:
                if isinstance(outcome, Outage):
                    raise outcome
            if not halt.done():
                self.monitor.up()

    async def _publish(self, deliveries: Sequence[Delivery], origin: str) -> Sequence[PublishOutcome]:
        try:
            return await unless(self._stopping, self._connector.publish(deliveries, origin), _STOP_SECONDS)
        except Exception as error:
            return [Outage(describe(error))] * len(deliveries)

    def _settlement(self, delivery: Delivery, outcome: PublishOutcome) -> Settlement:
        lease = self._queues.settlements.open(delivery.receipt)
        if isinstance(outcome, Confirmed):
            return Settlement(lease, Action.ACK, self._result(delivery, outcome.answer) if outcome.answer else None)
        if isinstance(outcome, Failed):
            reason = self.monitor.failed(outcome.reason, outcome.excerpt)
            retry = Settlement(lease, Action.RETRY, reason=reason.encode())
            if outcome.delay_seconds:
                backoff = self._queues.catalog.settings[lease.queue_id].backoff(delivery.attempt)
                retry.delay = max(backoff, times.from_seconds(outcome.delay_seconds))
            return retry
        return Settlement(lease, Action.RELEASE)

    def _result(self, delivery: Delivery, answer: bytes) -> bytes | None:
        """The work is done whatever the answer, so one that we cannot keep must not have it done again."""
        limits = self._queues.limits
        try:
            if len(answer) > limits.payload_bytes:
                raise invalid("", "result", f"is over {limits.payload_bytes:,} bytes.")
            if (value := as_json(answer)) is None:
                raise invalid("", "result", "is not UTF-8 JSON.")
            result = raw_json.checked(value, limits.payload_bytes, limits.depth, "", "result")
        except LeasebusError as error:
            self.monitor.warn(f"{delivery.operation_id!r} was completed without its answer: {error.detail}")
            return None
        return None if result == b"null" else result
