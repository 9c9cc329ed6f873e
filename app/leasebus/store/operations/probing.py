"""A probe: reading when each lane of some queues next has something to claim."""

from collections.abc import Sequence, Set

from .. import lanes
from ..statements import Operation, clock
from . import turns
from .claiming import Scan, first_due


def probe(scans: Sequence[Scan], with_tenants: Set[int]) -> Operation[tuple[dict[int, int], int]]:
    """The first time in each lane that has one in its scan, and the time now. For tenants that is their first turn."""
    now = yield from clock()
    of_messages, of_turns = [], []
    for scan in scans:
        queue_id, tenants = scan.lanes[0] // lanes.WIDTH, lanes.of_tenants(scan.lanes[0])
        if ordinary := tuple(lane for lane in scan.lanes if lane != tenants):
            of_messages.append(scan._replace(lanes=ordinary))
        if tenants in scan.lanes and queue_id in with_tenants:
            of_turns.append(scan._replace(lanes=tuple(lanes.first(queue_id) + place for place in lanes.WAITING)))
    return (yield from first_due(of_messages, now)) | (yield from turns.first(of_turns, now)), now
