"""A lane is a queue and a place in it, as one number.

The index on (lane, at, id) serves claims, counts, lists, retention and wake-ups. A queue's first twenty
lanes are, from the highest priority down, its leased and then its waiting messages. Reading them in order
up to the present is therefore the order of delivery, and neither a delay nor a lease needs a sweep to end.
"""

from functools import lru_cache
from typing import NamedTuple

from leasebus.model.states import State
from leasebus.model.times import FOREVER

WIDTH = 32
CLAIMABLE = range(20)
LEASED = CLAIMABLE[0::2]
WAITING = CLAIMABLE[1::2]
BLOCKED, FAILED, COMPLETED, CANCELLED = range(20, 24)
ALL = range(24)

_STATES = {BLOCKED: State.BLOCKED, FAILED: State.FAILED, COMPLETED: State.COMPLETED, CANCELLED: State.CANCELLED}
_PLACES = {state: place for place, state in _STATES.items()}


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


def state(lane: int, at: int, now: int) -> State:
    place = lane % WIDTH
    if place not in CLAIMABLE:
        return _STATES[place]
    if at <= now:
        return State.READY
    return State.LEASED if place in LEASED else State.DELAYED


class Span(NamedTuple):
    """The places, and the times in them, that hold one state."""

    places: range
    low: int
    high: int


def span(state: State | None, now: int) -> Span:
    match state:
        case None:
            return Span(ALL, 0, FOREVER)
        case State.READY:
            return Span(CLAIMABLE, 0, now)
        case State.DELAYED:
            return Span(WAITING, now + 1, FOREVER)
        case State.LEASED:
            return Span(LEASED, now + 1, FOREVER)
        case _:
            place = _PLACES[state]
            return Span(range(place, place + 1), 0, FOREVER)
