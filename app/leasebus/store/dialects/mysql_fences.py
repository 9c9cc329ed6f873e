"""Keeping MariaDB's scans of lanes short while an old snapshot holds up its purge.

MariaDB notices the end of a range only at the next live index entry. So the scan of each lane, even an empty one,
steps over all the deleted entries that follow it, and there are two for every message since the snapshot began.
A fence is a row that the scan's own transaction inserts just past a range, and takes back straight afterwards.
Nobody else sees it, and the scan finds exactly what it would have found without.
"""

import time
from collections import Counter
from collections.abc import Sequence

from leasebus.model.times import SECOND

from .. import lanes
from ..statements import LaneScan, Row

# Fences cost as much as two scans, so a queue gets them only once several of its scans in a row have been slow.
_SLOW_IN_A_ROW = 3
_SLOW_PER_QUEUE = 2_000  # microseconds
_SLOW_PER_ROW = 50
_FENCED_FOR = 50  # times as long as the slow scan took, which bounds the cost of finding out whether it is still slow

# Rolling back to a savepoint keeps the scan's locks, provided that InnoDB was in the transaction when it was set.
_SAVEPOINT = "SELECT id FROM leasebus_states WHERE id = 0 FOR UPDATE", "SAVEPOINT unfenced"
_INSERT = "INSERT INTO leasebus_states (id, lane, at, size, attempt, errors, priority, transient) VALUES "
_TAKE_BACK = "ROLLBACK TO SAVEPOINT unfenced"


class Fences:
    """Which queues' scans need fences. All the connections to a database share one."""

    def __init__(self) -> None:
        self._slow_scans: Counter[int] = Counter()  # in a row, by queue id
        self._until: dict[int, float] = {}

    def needed(self, rows: Sequence[Row]) -> list[Row]:
        """Those of a scan's rows that are to be fenced."""
        now = time.monotonic()
        return [row for row in rows if self._until.get(_queue_id(row), 0) > now] if self._until else []

    def suspects(self, rows: Sequence[Row]) -> bool:
        """Whether the server should time this scan. Our own timing is free, but counts the network and other work."""
        return bool(self._slow_scans) and any(_queue_id(row) in self._slow_scans for row in rows)

    def record(self, rows: Sequence[Row], found: int, microseconds: float) -> None:
        """Take note of how long a scan took."""
        slow, now = microseconds > _SLOW_PER_QUEUE * len(rows) + _SLOW_PER_ROW * found, time.monotonic()
        for queue_id in set(map(_queue_id, rows)):
            if self._until.get(queue_id, 0) > now:
                continue
            self._until.pop(queue_id, None)
            if not slow:
                del self._slow_scans[queue_id]
                continue
            self._slow_scans[queue_id] += 1
            if self._slow_scans[queue_id] >= _SLOW_IN_A_ROW:
                self._until[queue_id] = now + _FENCED_FOR * microseconds / SECOND


def around(scan: LaneScan, rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """The statements that put up fences for these of a scan's rows, and those that take them down.

    The scan must take `@now` for the time.
    """
    given = [dict(zip(scan.varying, row, strict=True)) for row in rows]
    ends = [(lane, each.get("ceiling", "@now")) for each in given for lane in each["lanes"]]
    # No message has a negative id, and no other connection has these.
    values = (f"(-(CONNECTION_ID()<<24|{n}),{lane},{end}+1,0,0,0,0,0)" for n, (lane, end) in enumerate(ends))
    return [*_SAVEPOINT, _INSERT + ",".join(values)], [_TAKE_BACK]


def _queue_id(row: Row) -> int:
    return int(row[0][0]) // lanes.WIDTH
