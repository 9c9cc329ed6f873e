"""Reading one message, and waiting for it to finish."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from leasebus.model.states import FINISHED
from leasebus.store.database import Database
from leasebus.store.operations import reading
from leasebus.store.operations.reading import Stored

from .background import Background, survive

_IDS_PER_CHECK = 5_000


class Outcomes:
    def __init__(self, database: Database, background: Background) -> None:
        self._database = database
        self._background = background
        self._watchers: dict[int, dict[int, set[asyncio.Future[None]]]] = {}  # by queue id and message id
        self._finishes: defaultdict[int, int] = defaultdict(int)  # by queue id
        self._suspects: set[int] = set()
        self._checking = False
        self._closing = False

    async def read(
        self, queue_id: int, operation_id: bytes, wait: float, abandon: asyncio.Future[None] | None
    ) -> Stored | None:
        """The message once it has finished, or as it stands when the wait ends."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            finishes = self._finishes[queue_id]
            stored = await self._database.read(reading.message, queue_id, operation_id)
            if stored is None or stored.state.state(stored.now) in FINISHED:
                return stored
            if loop.time() + 0.002 >= deadline or self._closing or (abandon and abandon.done()):
                return stored
            id = stored.state.id
            del stored  # a wait must not hold the payload
            if finishes != self._finishes[queue_id]:  # this may be one that finished during the read
                self._suspect([id])
            await self._watch(queue_id, id, deadline - loop.time(), abandon)

    def finished(self, queue_id: int, ids: Sequence[int]) -> None:
        """With no ids, any of the queue's messages may have finished."""
        self._finishes[queue_id] += 1
        if watched := self._watchers.get(queue_id):
            if ids:
                _wake(future for id in ids for future in watched.get(id, ()))
            else:
                self._suspect(watched)

    def invalidate(self) -> None:
        for queue_id in self._watchers:
            self.finished(queue_id, ())

    def stop_waiting(self) -> None:
        self._closing = True
        _wake(future for watched in self._watchers.values() for futures in watched.values() for future in futures)

    async def _watch(self, queue_id: int, id: int, seconds: float, abandon: asyncio.Future[None] | None) -> None:
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        watched = self._watchers.setdefault(queue_id, {})
        watched.setdefault(id, set()).add(future)
        try:
            await asyncio.wait(
                [future, abandon] if abandon else [future], timeout=seconds, return_when="FIRST_COMPLETED"
            )
        finally:
            watched[id].remove(future)
            if not watched[id]:
                del watched[id]
            if not watched:
                del self._watchers[queue_id]

    def _suspect(self, ids: Iterable[int]) -> None:
        self._suspects.update(ids)
        if not self._checking:
            self._checking = True
            self._background.spawn(self._check_suspects())

    async def _check_suspects(self) -> None:
        while self._suspects:
            ids = set(islice(self._suspects, _IDS_PER_CHECK))
            self._suspects -= ids
            await survive(self._check(ids))
        self._checking = False

    async def _check(self, ids: set[int]) -> None:
        done = ids - await self._database.read(reading.unfinished, ids)
        _wake(future for watched in self._watchers.values() for id in done & watched.keys() for future in watched[id])


def _wake(futures: Iterable[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
