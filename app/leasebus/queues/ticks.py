"""How far each schedule has come."""

from collections.abc import Sequence

from leasebus.model.envelope import PreparedMessage
from leasebus.store.database import Database
from leasebus.store.operations import ticking

from .catalog import Catalog
from .writer import Writer


class Ticks:
    def __init__(self, database: Database, writer: Writer, catalog: Catalog) -> None:
        self._database = database
        self._writer = writer
        self._catalog = catalog

    async def latest(self, schedules: Sequence[str]) -> dict[str, int]:
        return await self._database.read(ticking.latest, schedules)

    async def send(self, schedule: str, at: int, message: PreparedMessage) -> None:
        await self._catalog.ensure([message])
        await self._writer.write(ticking.tick, schedule, at, message)

    async def forget(self, schedule: str) -> None:
        await self._database.write(ticking.forget, schedule)
