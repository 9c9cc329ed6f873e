"""How far each schedule has come, and its ticks, committed in groups."""

from collections.abc import Sequence
from functools import partial

from leasebus.model.envelope import PreparedMessage
from leasebus.store.database import Database
from leasebus.store.operations import ticking
from leasebus.store.operations.ticking import Tick

from .catalog import Catalog
from .group_commit import GroupCommit
from .sends import Sends
from .writer import Writer


class Ticks:
    def __init__(self, database: Database, writer: Writer, catalog: Catalog, sends: Sends) -> None:
        self._database = database
        self._writer = writer
        self._catalog = catalog
        self._sends = sends
        self._commits: GroupCommit[Tick, None] = GroupCommit(self._commit, database.transaction_weight)

    async def latest(self, schedules: Sequence[str]) -> dict[str, int]:
        return await self._database.read(ticking.latest, schedules)

    async def send(self, schedule: str, at: int, message: PreparedMessage) -> None:
        """Store the message, unless this tick or a later one has been sent."""
        weight = self._sends.weigh([message])
        await self._catalog.ensure([message])
        await self._commits.submit(Tick(schedule.encode(), at, message), weight)

    async def forget(self, schedule: str) -> None:
        await self._database.write(ticking.forget, schedule)

    async def finish(self) -> None:
        await self._commits.finish()

    async def _commit(self, ticks: Sequence[Tick]) -> Sequence[Exception | None]:
        return await self._writer.write_batch("send", len(ticks), partial(ticking.send, due=ticks))
