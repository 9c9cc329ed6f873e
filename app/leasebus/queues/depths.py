"""How many messages each queue holds, counted on demand but never for more than a small share of the time."""

import asyncio
import time

from leasebus.model.queue import EXACT_COUNT
from leasebus.store import lanes
from leasebus.store.database import Database
from leasebus.store.operations import depths
from leasebus.store.operations.depths import Depth

from .background import Background, survive
from .catalog import Catalog
from .definitions import Definitions

_LIMITS = 100, 3_000  # most queues are shallow: try many at a time, and read further only into those that are not
_ROWS_PER_STATEMENT = 50_000
_SAVED_SECONDS = 5  # this much past rest counts towards the next, so that cheap counts need none


class QueueDepths:
    """The depth of every queue as last counted: either its tombstones, or all the rest."""

    def __init__(
        self,
        database: Database,
        definitions: Definitions,
        catalog: Catalog,
        background: Background,
        *,
        tombstones: bool,
    ) -> None:
        self._database = database
        self._definitions = definitions
        self._catalog = catalog
        self._background = background
        self._places = lanes.TOMBSTONES if tombstones else lanes.BACKLOG
        self._share = 0.005 if tombstones else 0.02
        self._rests_until = 0.0
        self._counted_at = time.monotonic()
        self._task: asyncio.Task[None] | None = None
        self.depths: dict[int, Depth] = {}

    @property
    def age(self) -> float:
        return time.monotonic() - self._counted_at

    def refresh(self) -> asyncio.Task[None]:
        """The latest count, begun now unless one is under way or it is time to rest."""
        if self._task is None or (self._task.done() and time.monotonic() >= self._rests_until):
            self._task = self._background.spawn(survive(self._refresh()))
        return self._task

    async def _refresh(self) -> None:
        began = time.monotonic()
        await self._count()
        self._counted_at = began
        took = self.age
        # The ceiling is for a count that a stall made slow, which must not leave us blind for long.
        rest = min(took / self._share, 60 + 10 * took)
        self._rests_until = max(self._rests_until, began - _SAVED_SECONDS) + rest

    async def _count(self) -> None:
        """Each depth shows as soon as it is known, so the shallow queues do not wait for the deep ones."""
        read = self._database.read
        await self._definitions.refresh()
        left = list(self._catalog.names)
        for limit in _LIMITS:
            step, deeper = _ROWS_PER_STATEMENT // limit, []
            for start in range(0, len(left), step):
                ids = left[start : start + step]
                found = await read(depths.shallow, ids, self._places, limit)
                self.depths |= found
                deeper += [id for id in ids if id not in found]
            left = deeper
        for id in left:
            depth = (await read(depths.deep, [id]))[id]
            depth.counts = {state: min(count, EXACT_COUNT) for state, count in depth.counts.items()}
            self.depths[id] = depth
