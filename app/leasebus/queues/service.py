"""The queues of one process, wired together."""

import asyncio
from collections.abc import Callable
from hashlib import blake2b

from leasebus.model.delivery import ClaimRequest, Delivery
from leasebus.model.errors import NotFound
from leasebus.model.fields import encode_text
from leasebus.model.limits import MAX_ID_BYTES, Limits
from leasebus.model.message import Message
from leasebus.model.settlement import Settlement
from leasebus.model.signing import RECEIPT_LAYOUT, Signer
from leasebus.model.states import Action
from leasebus.model.times import from_seconds
from leasebus.store.changes import Changes
from leasebus.store.database import Database
from leasebus.store.operations import definitions
from leasebus.store.statements import clock

from . import views
from .background import Background
from .catalog import Catalog
from .claims import Claims
from .definitions import Definitions
from .inspection import CURSOR_LAYOUT, Inspection
from .lookout import SWEEP_SECONDS
from .maintenance import Maintenance
from .outcomes import Outcomes
from .peers import Peers
from .repairs import Repairs
from .sends import Sends
from .settlements import Settlements


class Queues:
    """Create it with `on`, declare any further definitions, then `start` it."""

    def __init__(self, database: Database, secret: bytes, limits: Limits) -> None:
        self.database = database
        self.limits = limits
        self.observers: list[Callable[[Changes], None]] = []  # told of each commit of this process
        self.on_commit: Callable[[str, int, float], None] | None = None
        self.background = Background()
        self.definitions = Definitions(database)
        self.catalog = catalog = Catalog(self.definitions)
        self._secret = secret
        self._receipts = Signer(secret, b"receipt", RECEIPT_LAYOUT)
        self._peers = Peers(database, self.definitions, self._hear, self.recheck)
        self._outcomes = Outcomes(database, self.background)
        self.claims = Claims(database, catalog, self._peers, limits, self.background, self.publish)
        self.sends = Sends(database, catalog, self.claims, limits, self.publish)
        self.settlements = Settlements(database, self.definitions, catalog, self._receipts, self.sends, self.publish)
        self.maintenance = Maintenance(database, self.definitions, catalog, self.publish)
        cursors = Signer(secret, b"cursor", CURSOR_LAYOUT)
        self.inspection = Inspection(database, self.definitions, catalog, self.maintenance, cursors, limits)
        self.repairs = Repairs(database, catalog, self.inspection, self.maintenance, self.publish)
        database.on_doubt = self._peers.doubt

    @classmethod
    async def on(cls, database: Database, limits: Limits) -> "Queues":
        return cls(database, await database.read(definitions.secret), limits)

    async def start(self) -> None:
        await self.definitions.load()
        if self.database.shared:
            await self._peers.join(self.background)
        self.maintenance.start(self.background)
        self.background.every(SWEEP_SECONDS, self._sweep)

    def stop_waiting(self) -> None:
        """Answer every wait now, and let no new one begin."""
        self.claims.stop_waiting()
        self._outcomes.stop_waiting()

    async def stop(self) -> None:
        """Finish the writes in flight."""
        self.stop_waiting()
        await asyncio.gather(self.sends.commits.finish(), self.settlements.commits.finish(), self.claims.finish())
        await self.background.stop()
        await self.definitions.finish()
        await self._peers.leave()

    async def now(self) -> int:
        return await self.database.read(clock)

    async def claim(
        self, queue: str, request: ClaimRequest, *, claimant: str = "", abandon: asyncio.Future[None] | None = None
    ) -> list[Delivery]:
        """`claimant` scopes the claim's id. Once `abandon` is done, nobody is listening for the answer.

        If it was cancelled, nobody will repeat the claim either.
        """
        key = None
        if request.claim_id is not None:
            scoped = f"{queue} {claimant}\0".encode() + encode_text(request.claim_id, MAX_ID_BYTES, "", "claim_id")
            key = int.from_bytes(blake2b(scoped, key=self._secret, digest_size=8).digest(), signed=True)
        lease = from_seconds(request.lease_seconds) if request.lease_seconds else None
        leased = await self.claims.claim(
            queue, request.max_messages or 1, lease, key, request.wait_seconds or 0, abandon
        )
        deliveries = [views.delivery(message, queue, self.catalog.ids[queue], self._receipts) for message in leased]
        if deliveries and abandon and abandon.done() and (key is None or abandon.cancelled()):
            releases = [Settlement(self.settlements.open(d.receipt), Action.RELEASE) for d in deliveries]
            await self.settlements.settle(releases)
            return []
        return deliveries

    async def message(
        self, queue: str, operation_id: str, wait: float = 0, abandon: asyncio.Future[None] | None = None
    ) -> Message:
        """With a wait, answers as soon as the message has finished."""
        encoded = encode_text(operation_id, MAX_ID_BYTES, "", "operation_id")
        record = await self.catalog.find(queue)
        if record and (stored := await self._outcomes.read(record.id, encoded, wait, abandon)):
            return views.message(stored, queue, record.settings)
        raise NotFound(
            f"The queue {queue!r} has no message {operation_id!r}. It was never sent, or its retention has passed."
        )

    def publish(self, changes: Changes) -> None:
        """Call after every commit that moved messages."""
        self._hear(changes)
        self._peers.tell(changes)
        for observer in self.observers:
            observer(changes)

    def recheck(self) -> None:
        """Have everything that waits look again."""
        self.claims.lookout.recheck()
        self._outcomes.recheck()

    def _hear(self, changes: Changes) -> None:
        self.claims.lookout.hear(changes)
        for queue_id, ids in changes.finished.items():
            self._outcomes.finished(queue_id, ids)

    async def _sweep(self) -> None:
        self.claims.lookout.sweep()
        self._outcomes.recheck()
