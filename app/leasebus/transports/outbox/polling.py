"""Finding the rows that wait in an outbox, and how often to look for them."""

import time

from leasebus.queues.outbox import OutboxTable

MAX_LISTED = 20_000

_BUSY_POLL_SECONDS = 0.02
_IDLE_POLL_SECONDS = 0.125
_IDLE_AFTER_SECONDS = 10
_SCAN_SHARE = 0.02  # of the time, for scans that find nothing


class Poller:
    """Rows are always listed from the start of the table, because ids commit out of order.

    That scan steps over deleted rows until the database has cleaned them up, which a long transaction prevents.
    While it is slow, it runs only now and then, or when a quick probe above the highest id has found a new row.
    """

    def __init__(self, table: OutboxTable) -> None:
        self._table = table
        self._highest_id = 0
        self._next_scan = 0.0
        self._busy_until = 0.0
        self._round_trip = _BUSY_POLL_SECONDS  # the shortest so far
        self._last_scan = 0.0

    @property
    def interval(self) -> float:
        """How long to wait after finding nothing to do."""
        return _BUSY_POLL_SECONDS if time.monotonic() < self._busy_until else _IDLE_POLL_SECONDS

    def note(self, ids: list[int]) -> None:
        """These ids have been seen in the table."""
        self._highest_id = max(ids, default=self._highest_id)

    async def ids(self) -> list[int]:
        if time.monotonic() < self._next_scan and not (await self._timed(self._highest_id, 1))[0]:
            return []
        ids, seconds = await self._timed(0, MAX_LISTED)
        if ids:
            self.note(ids)
            self._next_scan, self._busy_until = 0, time.monotonic() + _IDLE_AFTER_SECONDS
        else:
            # The quicker of two, because one slow answer may only mean that this process was busy.
            work, self._last_scan = min(seconds, self._last_scan) - self._round_trip, seconds
            self._next_scan = time.monotonic() + min(work / _SCAN_SHARE, _IDLE_AFTER_SECONDS)
        return ids

    async def _timed(self, after: int, limit: int) -> tuple[list[int], float]:
        began = time.monotonic()
        ids = await self._table.ids(after, limit)
        seconds = time.monotonic() - began
        self._round_trip = min(self._round_trip, seconds)
        return ids, seconds
