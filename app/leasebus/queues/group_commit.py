"""Requests that arrive while a transaction is in flight share the next one."""

import asyncio
from collections.abc import Sequence

from leasebus.batching import Batcher, Item, Result, Run
from leasebus.model.errors import Unavailable
from leasebus.model.limits import MIB

# A request weighs its bytes, and at least this much for each of its items.
ITEM_WEIGHT = 4096
_MAX_BACKLOG = 256 * MIB


class GroupCommit(Batcher[Item, Result]):
    """If `commit` raises, nothing was committed, unless it raises Unavailable."""

    def __init__(self, commit: Run[Item, Result], max_weight: int = MIB) -> None:
        super().__init__(commit, max_weight)

    def submit(self, item: Item, weight: int = ITEM_WEIGHT) -> asyncio.Future[Result]:
        if self.backlog_weight and self.backlog_weight + weight > _MAX_BACKLOG:
            raise Unavailable("Too many writes are waiting for the database. Repeat this one shortly.")
        return super().submit(item, weight)

    async def after_batch(self, outcomes: Sequence[Result | Exception]) -> None:
        if isinstance(outcomes[-1], Unavailable):  # those behind would each wait out a timeout of their own
            self.fail_backlog(outcomes[-1])
