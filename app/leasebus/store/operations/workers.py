"""When each worker was last heard from, and the leases that workers hold."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import starmap
from typing import NamedTuple

from sqlalchemy import BigInteger, delete, select

from .. import lanes
from ..statements import NOW, Each, Operation, Query, Upsert, in_places, one_of, param, select_by
from ..tables import by_lane, messages, states, workers, workers_by_time
from .state_rows import CHUNK_ROWS

_SAVE = Upsert(workers, keep="highest")
_KEPT = Query(
    select_by(workers_by_time, workers)
    .where(workers.c.kept_until > NOW)
    .order_by(workers.c.kept_until.desc())
    .limit(param("count"))
)
_OUTLIVED = Query(
    select_by(workers_by_time, *workers.c["queue", "worker"])
    .where(workers.c.kept_until <= NOW)
    .order_by(workers.c.kept_until)
    .limit(CHUNK_ROWS)
)
_REMOVE = Query(
    delete(workers).where(
        workers.c.queue == param("queue"), one_of(workers.c.worker, "workers"), workers.c.kept_until <= NOW
    )
)
_LEASES = Each(
    select_by(by_lane, *states.c["lane", "worker", "id", "at", "token", "cancel_requested"])
    .where(in_places(lanes.LEASED), states.c.at > NOW)
    .order_by(states.c.lane)
    .limit(param("count")),
    first_lane=BigInteger(),
)
_LABELS = Query(select(*messages.c["id", "operation_id", "name"]).where(one_of(messages.c.id, "ids")))


class Contact(NamedTuple):
    """A row of `workers`."""

    queue: bytes
    worker: bytes
    seen_at: int
    kept_until: int


class Holding(NamedTuple):
    lane: int
    worker: bytes | None
    id: int
    ends_at: int
    token: int
    cancel_requested: bool | None


def save(contacts: Iterable[Contact]) -> Operation[None]:
    yield _SAVE(rows=sorted(contacts))  # in the order of the key, so that instances cannot deadlock


def contacts(count: int) -> Operation[list[Contact]]:
    return list(starmap(Contact, (yield _KEPT(count=count))))


def remove_outlived() -> Operation[bool]:
    """Says whether there may be more."""
    rows = yield _OUTLIVED()
    by_queue = defaultdict(list)
    for queue, worker in rows:
        by_queue[queue].append(worker)
    for queue in sorted(by_queue):
        yield _REMOVE(queue=queue, workers=by_queue[queue])
    return len(rows) == CHUNK_ROWS


def holdings(queue_ids: Collection[int], count: int) -> Operation[dict[int, list[Holding]]]:
    """Up to `count` live leases of each queue."""
    found: dict[int, list[Holding]] = {id: [] for id in queue_ids}
    for holding in starmap(Holding, (yield _LEASES(rows=[(lanes.first(id),) for id in queue_ids], count=count))):
        found[holding.lane // lanes.WIDTH].append(holding)
    return found


def labels(ids: Collection[int]) -> Operation[dict[int, tuple[str, str]]]:
    """The operation id and the name of each message that still exists."""
    return {id: (operation_id.decode(), name.decode()) for id, operation_id, name in (yield _LABELS(ids=list(ids)))}
