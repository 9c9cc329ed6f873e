"""Sends, committed in groups."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from leasebus.model.envelope import Accepted, PreparedMessage
from leasebus.model.errors import LeasebusError, TooLarge, Unavailable
from leasebus.model.limits import MAX_STORED_MESSAGES, Limits
from leasebus.queues.group_commit import ITEM_WEIGHT, GroupCommit
from leasebus.store.changes import Changes, Event
from leasebus.store.database import Database, DuplicateKey
from leasebus.store.operations import sending

from .catalog import Catalog
from .claims import Claims

T = TypeVar("T")

_QUEUES = attrgetter("queues")
_GROUP = attrgetter("group")
_WARY_SECONDS = 1
_CLASH_RETRIES = 20


class Sends:
    def __init__(
        self, database: Database, catalog: Catalog, claims: Claims, limits: Limits, publish: Callable[[Changes], None]
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._claims = claims
        self._limits = limits
        self._publish = publish
        self._wary_until = 0.0
        self.commits: GroupCommit[Sequence[PreparedMessage], list[Accepted]] = GroupCommit(
            self._commit, database.transaction_weight
        )

    async def send(self, drafts: Sequence[PreparedMessage]) -> list[Accepted]:
        """Store all of the drafts or none."""
        queues, weight = self.measure(drafts)
        await self._catalog.ensure(queues)
        return await self.commits.submit(drafts, weight)

    def measure(self, drafts: Sequence[PreparedMessage]) -> tuple[set[str], int]:
        """Check what one request would store, and return its queues and its weight."""
        copies = size = 0
        queues: set[str] = set()
        for draft in drafts:
            queues.update(draft.queues)
            copies += len(draft.queues) or 1  # a discarded event still stores its id
            size += len(draft.queues) * (len(draft.payload) + len(draft.metadata))
        if copies > MAX_STORED_MESSAGES or size > self._limits.stored_bytes:
            raise TooLarge(
                f"The request would store {copies:,} messages and {size:,} bytes, and the limits are "
                f"{MAX_STORED_MESSAGES:,} and {self._limits.stored_bytes:,}. Send fewer messages at a time."
            )
        return queues, max(size, ITEM_WEIGHT * max(copies, 1))

    async def _commit(self, requests: Sequence[Sequence[PreparedMessage]]) -> Sequence[list[Accepted] | LeasebusError]:
        # Repeats are rare, so insert without looking. While a producer is replaying, look first instead,
        # or each of its repeats would roll back its neighbours.
        database, wary = self._database, time.monotonic() < self._wary_until
        drafts = list(chain.from_iterable(requests))
        # A group's stripe may be a while coming, and no claim should wait for it.
        arriving = {} if any(map(_GROUP, drafts)) else Counter(chain.from_iterable(map(_QUEUES, drafts)))
        with self._claims.standing_by(arriving) as handover:
            terms = self._catalog.ids, database.shortcuts, handover.demands, self._limits.body_bytes
            outcomes, handover.leased, changes = await despite_clashes(
                lambda clashed: database.write(sending.send, requests, *terms, look_first=wary or clashed)
            )
            self._publish(changes)
        if any(event != Event.SEND for _, event in changes.tally):
            self._wary_until = time.monotonic() + _WARY_SECONDS
        return outcomes


async def despite_clashes(write: Callable[[bool], Awaitable[T]]) -> T:
    """Write again after meeting an id that was already stored, which the next try can then find."""
    for clashes in range(_CLASH_RETRIES):
        with suppress(DuplicateKey):
            return await write(clashes > 0)
    raise Unavailable("Other instances keep storing the same ids at the same moment. Repeat the call.")
