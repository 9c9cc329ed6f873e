"""What a transaction did, for those who wait on it or count it."""

from collections import defaultdict
from enum import StrEnum


class Event(StrEnum):
    """Things counted for each queue, beside the receipt actions."""

    SEND = "send"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"
    CLAIM = "claim"
    LAPSE = "lapse"


class Changes:
    """`due` is by lane, and the rest by queue id."""

    __slots__ = ("counts", "due", "finished", "now")

    def __init__(self, now: int = 0) -> None:
        self.now = now
        self.due: dict[int, int] = {}  # the earliest time at which something became or becomes claimable
        self.finished: defaultdict[int, list[int]] = defaultdict(list)
        self.counts: defaultdict[tuple[int, str], int] = defaultdict(int)

    def falls_due(self, lane: int, at: int) -> None:
        if at < self.due.get(lane, at + 1):
            self.due[lane] = at
