"""The workers that any instance has heard from. Each instance notes them in memory, and writes every few seconds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from itertools import islice

from leasebus.model.times import SECOND, to_datetime
from leasebus.model.worker import LATELY_SECONDS, SHOWN_MESSAGES, HeldMessage, WorkerList, WorkerStatus
from leasebus.store import lanes, tokens
from leasebus.store.changes import Changes
from leasebus.store.database import Database
from leasebus.store.operations import workers
from leasebus.store.operations.workers import Contact, Holding

from .background import Background
from .catalog import Catalog
from .clock import Clock

_WRITE_SECONDS = 5
_CLEAN_SECONDS = 60
_LATELY = LATELY_SECONDS * SECOND
_MAX_CONTACTS = 10_000  # in one write and in one list, against a client that makes up a name for every claim
_MAX_LEASES = 50_000
_MAX_SHOWN = 5_000
_FEW_LEASES = 100  # most queues have fewer, and are read many at a time


class Workers:
    def __init__(
        self, database: Database, catalog: Catalog, clock: Clock, waiting: Callable[[], Iterable[tuple[str, bytes]]]
    ) -> None:
        """`waiting` gives the queue and the worker of each claim that is waiting."""
        self._database = database
        self._catalog = catalog
        self._clock = clock
        self._waiting = waiting
        self._unwritten: dict[tuple[str, bytes], tuple[int, int]] = {}  # when it was seen, and when its leases end

    def start(self, background: Background) -> None:
        background.every(_WRITE_SECONDS, self.write)
        background.every(_CLEAN_SECONDS, self.remove_outlived)

    def saw(self, queue: str, worker: bytes, lease_end: int = 0) -> None:
        earlier = self._unwritten.get((queue, worker))
        if earlier or len(self._unwritten) < _MAX_CONTACTS:
            self._unwritten[queue, worker] = self._clock.estimate(), max(lease_end, earlier[1] if earlier else 0)

    def hear(self, changes: Changes) -> None:
        for queue_id, worker, lease_end in changes.extended:
            self.saw(self._catalog.names[queue_id], worker, lease_end)

    async def write(self) -> None:
        """What a failure loses is made up for by each worker's next claim or extend."""
        for queue, worker in self._waiting():
            self.saw(queue, worker)
        unwritten, self._unwritten = self._unwritten, {}
        contacts = [
            Contact(queue.encode(), worker, seen_at, max(seen_at + _LATELY, lease_end))
            for (queue, worker), (seen_at, lease_end) in unwritten.items()
        ]
        if contacts:
            await self._database.write(workers.save, contacts)

    async def remove_outlived(self) -> None:
        while await self._database.write(workers.remove_outlived):
            pass

    async def all(self, visible: Callable[[str], bool]) -> WorkerList:
        """Those heard from lately on the visible queues, and those that still hold a message there."""
        await self.write()
        kept = await self._database.read(workers.contacts, _MAX_CONTACTS)
        contacts = [contact for contact in kept if visible(contact.queue.decode())]
        ids = self._catalog.ids
        leases, all_read = await self._leases({ids[name] for c in contacts if (name := c.queue.decode()) in ids})
        held: defaultdict[bytes | None, list[Holding]] = defaultdict(list)
        for holding in leases:
            held[holding.worker].append(holding)
        holds_in = {(holding.worker, holding.lane // lanes.WIDTH) for holding in leases}

        now = self._clock.estimate()
        by_worker: defaultdict[bytes, list[Contact]] = defaultdict(list)
        for contact in sorted(contacts):
            if contact.seen_at > now - _LATELY or (contact.worker, ids.get(contact.queue.decode())) in holds_in:
                by_worker[contact.worker].append(contact)
        share = min(SHOWN_MESSAGES, max(1, _MAX_SHOWN // (len(held) or 1)))
        shown = {name: nlargest(share, held[name], key=lambda h: tokens.age(h.token, now) or 0) for name in by_worker}
        described = await self._describe([holding for some in shown.values() for holding in some], now)
        statuses = [
            WorkerStatus(
                name.decode(),
                to_datetime(max(contact.seen_at for contact in some)),
                [contact.queue.decode() for contact in some],
                len(held[name]),
                [described[holding.id] for holding in shown[name] if holding.id in described],
            )
            for name, some in sorted(by_worker.items())
        ]
        return WorkerList(statuses, all_read and len(kept) < _MAX_CONTACTS)

    async def _leases(self, queue_ids: Iterable[int]) -> tuple[list[Holding], bool]:
        """The live leases of these queues, and whether that is all of them."""
        leases: list[Holding] = []
        remaining = iter(queue_ids)
        while some := list(islice(remaining, _MAX_LEASES // _FEW_LEASES)):
            for id, found in (await self._database.read(workers.holdings, some, _FEW_LEASES)).items():
                if len(found) == _FEW_LEASES:
                    found = (await self._database.read(workers.holdings, [id], _MAX_LEASES - len(leases)))[id]
                leases += found
                if len(leases) >= _MAX_LEASES:
                    return leases, False
        return leases, True

    async def _describe(self, holdings: Sequence[Holding], now: int) -> dict[int, HeldMessage]:
        labels = await self._database.read(workers.labels, [holding.id for holding in holdings]) if holdings else {}
        return {
            id: HeldMessage(
                self._catalog.names[lane // lanes.WIDTH],
                *labels[id],
                to_datetime(ends_at),
                None if (age := tokens.age(token, now)) is None else to_datetime(now - age),
                bool(cancel_requested) or None,
            )
            for lane, _, id, ends_at, token, cancel_requested in holdings
            if id in labels
        }
