"""What this instance knows of when a queue's messages fall due."""

from collections.abc import Mapping

from leasebus.model.times import FOREVER
from leasebus.store import lanes

from ..peers import LATE

_STEPS_PER_PROBE = 5_000  # stepping over this many dead index entries costs about as much as a probe


class Watermarks:
    """For each claimable place, the earliest time at which one of its messages is known to be due.

    Every commit lowers them, and only a probe raises them. They say when to wake a waiting claim, and let a scan
    start past the dead index entries that a database keeps until it can clean up.
    """

    __slots__ = ("_dead", "_dead_before", "_lowered", "_probed_at", "_steps", "holds", "times")

    def __init__(self) -> None:
        self.times = dict.fromkeys(lanes.DELIVERABLE, 0)
        self.holds: dict[int, int] = {}  # until when a limit holds back a place, as of the latest claim
        self._probed_at = 0
        self._lowered: dict[int, int] = {}  # since the probe began, which may not have seen it
        self._dead = self._dead_before = 0  # entries left by the leases made since the last probe, and the one before
        self._steps = 0

    @property
    def next_due(self) -> int:
        """When a waiting claim may next get something."""
        if self.holds:
            return min(max(at, self.holds.get(place, 0)) for place, at in self.times.items())
        return min(self.times.values())

    @property
    def scan_from(self) -> int:
        """No message is due before this, not even one of which another instance has yet to tell."""
        return max(0, min(self._probed_at - LATE, *self.times.values()))

    def reached(self, now: int) -> list[int]:
        return [place for place, at in self.times.items() if at <= now]

    def lower(self, place: int, at: int) -> None:
        if at < self.times[place]:
            self.times[place] = at
        if at < self._lowered.get(place, FOREVER):
            self._lowered[place] = at

    def invalidate(self) -> None:
        self.holds.clear()
        for place in self.times:
            self.lower(place, 0)

    def count_scan(self, leased: int) -> None:
        """A scan steps over an entry for each recent lease, or over any number before the first probe."""
        self._steps += self._dead + self._dead_before if self._probed_at else _STEPS_PER_PROBE // 4
        self._dead += leased

    def need_probe(self, now: int) -> bool:
        return self._steps >= _STEPS_PER_PROBE and now - self._probed_at >= LATE

    def begin_probe(self) -> None:
        self._lowered.clear()
        self._dead, self._dead_before, self._steps = 0, self._dead, 0

    def end_probe(self, found: Mapping[int, int], now: int) -> None:
        self._probed_at = now
        for place, at in found.items():
            self.times[place] = min(at, self._lowered.get(place, FOREVER))
