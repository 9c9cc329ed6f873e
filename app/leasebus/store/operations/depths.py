"""Counting the messages of many queues at once."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import BigInteger, case, func, select

from leasebus.model.states import State
from leasebus.model.times import FOREVER

from .. import lanes
from ..statements import NOW, Each, Operation, param, select_by
from ..tables import by_lane, states
from . import claiming, reading

_FOUND = (
    select_by(by_lane, states.c.lane, states.c.at)
    .where(states.c.lane.between(param("low"), param("high")))
    .order_by(states.c.lane)
    .limit(param("count"))
    .subquery("entries")
)
_BY_LANE = Each(
    select(_FOUND.c.lane, func.count(), func.count(case((_FOUND.c.at <= NOW, 1))), NOW - func.min(_FOUND.c.at))
    .select_from(_FOUND)
    .group_by(_FOUND.c.lane),
    low=BigInteger(),
    high=BigInteger(),
)


@dataclass(slots=True)
class Depth:
    counts: dict[State, int] = field(default_factory=dict)
    oldest_ready: int = 0  # how long it has been ready

    def add(self, state: State, count: int) -> None:
        self.counts[state] = self.counts.get(state, 0) + count


def shallow(queue_ids: Collection[int], places: Collection[int], limit: int) -> Operation[dict[int, Depth]]:
    """The depth of each queue that has fewer than `limit` messages in these places, by a descent of the index or two.

    No more than that are read of the others.
    """
    runs = lanes.runs(sorted(places))
    bounds = [(lanes.first(id) + run[0], lanes.first(id) + run[-1]) for id in queue_ids for run in runs]
    depths = {id: Depth() for id in queue_ids}
    for lane, count, due, age in (yield _BY_LANE(rows=bounds, count=limit)):
        depth = depths[lane // lanes.WIDTH]
        depth.add(lanes.state(lane, at=0, now=0), due)
        depth.add(lanes.state(lane, at=FOREVER, now=0), count - due)
        if lane % lanes.WIDTH in lanes.DELIVERABLE:
            depth.oldest_ready = max(depth.oldest_ready, age)
    return {id: depth for id, depth in depths.items() if sum(depth.counts.values()) < limit}


def deep(queue_ids: Collection[int]) -> Operation[dict[int, Depth]]:
    """The depth of any queues, state by state. Each count stops one past EXACT_COUNT."""
    counts = yield from reading.counts(queue_ids)
    oldest, now = yield from claiming.oldest_ready(id for id in queue_ids if counts[id][State.READY])
    return {id: Depth(found, now - oldest.get(id, now)) for id, found in counts.items()}
