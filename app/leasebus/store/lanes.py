"""A lane is a queue and a place in it, as one number.

The index on (lane, at, id) serves claims, counts, lists, retention and wake-ups. A queue's first twenty
lanes are, from the highest priority down, its leased and then its waiting messages. Reading them in order
up to the present is therefore the order of delivery, and neither a delay nor a lease needs a sweep to end.
Waiting messages that have a tenant are in a lane of their own, and are found by their tenants' turns.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from leasebus.model.states import State
from leasebus.model.times import FOREVER

WIDTH = 32
CLAIMABLE = range(20)
LEASED = CLAIMABLE[0::2]
WAITING = CLAIMABLE[1::2]
BLOCKED, FAILED, COMPLETED, CANCELLED = range(20, 24)
TENANTS = 25  # odd, as the other waiting places are
KEPT = {COMPLETED: 26, CANCELLED: 27}  # where a tombstone that is past its retention waits for its flow to finish

DELIVERABLE = (*CLAIMABLE, TENANTS)
TOMBSTONES = (*KEPT, *KEPT.values())
FINISHED = (FAILED, *TOMBSTONES)
BACKLOG = (*DELIVERABLE, BLOCKED, FAILED)
ALL = (*BACKLOG, *TOMBSTONES)  # in the order of a list

_STATES = {BLOCKED: State.BLOCKED, FAILED: State.FAILED, COMPLETED: State.COMPLETED, CANCELLED: State.CANCELLED}
_STATES |= {kept: _STATES[place] for place, kept in KEPT.items()}


def first(queue_id: int) -> int:
    return queue_id * WIDTH


@lru_cache(maxsize=4096)
def claimable(queue_id: int) -> tuple[int, ...]:
    """The lanes that a claim reads, in the order of delivery."""
    return tuple(first(queue_id) + place for place in CLAIMABLE)


def leased(priority: int) -> int:
    return 2 * (9 - priority)


def waiting(priority: int) -> int:
    return leased(priority) + 1


def priority(lane: int) -> int:
    """Of a claimable lane."""
    return 9 - lane % WIDTH // 2


def of_tenants(lane: int) -> int:
    """The same queue's lane for tenants' waiting messages."""
    return first(lane // WIDTH) + TENANTS


def runs(places: Iterable[int]) -> list[list[int]]:
    """Runs of consecutive places, each of which is one range of the index."""
    return [[place for _, place in run] for _, run in groupby(enumerate(places), lambda each: each[1] - each[0])]


def state(lane: int, at: int, now: int) -> State:
    place = lane % WIDTH
    if place in _STATES:
        return _STATES[place]
    if at <= now:
        return State.READY
    return State.LEASED if place in LEASED else State.DELAYED


class Span(NamedTuple):
    """The places, and the times in them, that hold one state."""

    places: Sequence[int]
    low: int
    high: int


def span(state: State | None, now: int) -> Span:
    match state:
        case None:
            return Span(ALL, 0, FOREVER)
        case State.READY:
            return Span(DELIVERABLE, 0, now)
        case State.DELAYED:
            return Span((*WAITING, TENANTS), now + 1, FOREVER)
        case State.LEASED:
            return Span(LEASED, now + 1, FOREVER)
        case _:
            return Span([place for place, its_state in _STATES.items() if its_state is state], 0, FOREVER)
