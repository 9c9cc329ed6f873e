"""The database's time without asking for it, for statistics. No guarantee rests on it."""

import time

from leasebus.store.database import Database
from leasebus.store.statements import clock


class Clock:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ahead = 0  # of this host's clock

    def estimate(self) -> int:
        return time.time_ns() // 1000 + self._database.clock_offset + self._ahead

    async def read(self) -> int:
        """Ask the database, and correct the estimate by as much as that proves it wrong."""
        before = self.estimate()
        now = await self._database.read(clock)
        self._ahead += now - min(max(now, before), self.estimate())
        return now
