"""Reading who has what in a queue, and which limit is holding it back. Nothing is locked, and the work is bounded."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from heapq import nlargest

from sqlalchemy import BigInteger, LargeBinary, case, func, select

from leasebus.model.queue import EXACT_COUNT, HeldBy, QueueLimits, TenantList, TenantLoad
from leasebus.model.times import FOREVER

from .. import lanes
from ..statements import NOW, Each, Operation, Query, clock, in_places, one_of, param, select_by
from ..tables import by_lane, by_turn, messages, states
from . import budgets, turns
from .turns import Turn

_MAX_TURNS = 20_000
_MAX_LEASES = 20_000
_ROWS_PER_ROUND = 200_000
_SAMPLED_TURNS = 100

_WAITING = (
    select_by(by_turn, states.c.turn_at, states.c.id)
    .where(*turns.OF_TENANT)
    .order_by(*turns.IN_TENANT_ORDER)
    .limit(param("count"))
    .subquery("waiting")
)
_COUNT_OF_TURN = Each(
    select(param("number"), func.count(), func.count(case((_WAITING.c.turn_at <= NOW, 1))), func.min(_WAITING.c.id)),
    tenant_key=LargeBinary(),
    priority=BigInteger(),
    head_at=BigInteger(),
    number=BigInteger(),
)
_UNTENANTED = (
    select_by(by_lane, states.c.at)
    .where(in_places(lanes.WAITING))
    .order_by(states.c.lane)
    .limit(EXACT_COUNT)
    .subquery()
)
_COUNT_WITHOUT_TENANT = Query(select(func.count(), func.count(case((_UNTENANTED.c.at <= NOW, 1)))))
_LEASES = Query(
    select_by(by_lane, states.c.tenant_key, states.c.id, states.c.at)
    .where(in_places(lanes.LEASED))
    .order_by(states.c.lane)
    .limit(_MAX_LEASES)
)
_NAMES = Query(select(messages.c.id, messages.c.tenant).where(one_of(messages.c.id, "ids")))


@dataclass(slots=True)
class _Load:
    message_id: int  # of any of the tenant's, to read its name from
    ready: int = 0
    delayed: int = 0
    leased: int = 0


def held_by(queue_id: int, limits: QueueLimits) -> Operation[HeldBy | None]:
    """For a queue that has ready messages."""
    now = yield from clock()
    [budget] = (yield from budgets.load(queue_id, [budgets.of_queue(queue_id)], limits, now, 1)).values()
    if budget.held_by or not limits.per_tenant_limit.applies:
        return HeldBy(budget.held_by) if budget.held_by else None
    coming = yield from turns.due(queue_id, 0, FOREVER, _SAMPLED_TURNS)
    keys: list[bytes | None] = [turn.tenant_key for turn in coming if turn.head_at <= now]
    if (yield _COUNT_WITHOUT_TENANT(first_lane=lanes.first(queue_id)))[0][1]:
        keys.append(None)
    found = Counter((yield from _tenants_held_by(queue_id, limits, keys, now)).values())
    return found.most_common(1)[0][0] if found else None


def busiest(queue_id: int, limits: QueueLimits, count: int) -> Operation[TenantList]:
    now, first_lane = (yield from clock()), lanes.first(queue_id)
    all_turns = yield from turns.due(queue_id, 0, FOREVER, _MAX_TURNS)
    counts, exact = yield from _count_waiting(all_turns)
    loads: dict[bytes | None, _Load] = {}
    for turn, (waiting, ready, message_id) in counts.items():
        load = loads.setdefault(turn.tenant_key, _Load(message_id))
        load.ready, load.delayed = load.ready + ready, load.delayed + waiting - ready
    [(waiting, ready)] = yield _COUNT_WITHOUT_TENANT(first_lane=first_lane)
    if waiting:
        loads[None] = _Load(0, ready, waiting - ready)
    leases = yield _LEASES(first_lane=first_lane)
    for tenant_key, id, end in leases:
        load = loads.setdefault(tenant_key, _Load(id))
        load.leased, load.ready = load.leased + (end > now), load.ready + (end <= now)

    top = dict(nlargest(count, loads.items(), key=lambda each: (each[1].ready + each[1].leased, each[1].delayed)))
    names = dict(map(tuple, (yield _NAMES(ids=[load.message_id for load in top.values()])))) if top else {}
    held = yield from _tenants_held_by(queue_id, limits, [key for key, load in top.items() if load.ready], now)
    tenants = [
        TenantLoad(
            load.ready, load.delayed, load.leased, names[load.message_id].decode() if key else None, held.get(key)
        )
        for key, load in top.items()
        if not key or load.message_id in names  # unless it has just been removed
    ]
    return TenantList(
        tenants, exact and len(all_turns) < _MAX_TURNS and waiting < EXACT_COUNT and len(leases) < _MAX_LEASES
    )


def _count_waiting(uncounted: Sequence[Turn]) -> Operation[tuple[dict[Turn, tuple[int, int, int]], bool]]:
    """Each turn's waiting messages, how many of them are ready, and the id of one; and whether all were counted.

    Most tenants have few, so each round reads further into only those that had more than it read.
    """
    counts: dict[Turn, tuple[int, int, int]] = {}
    cap = 0
    while uncounted and (further := min(EXACT_COUNT, _ROWS_PER_ROUND // len(uncounted))) > 1.5 * cap:
        cap = further
        rows = [(turn.tenant_key, turn.priority, turn.head_at, number) for number, turn in enumerate(uncounted)]
        found = yield _COUNT_OF_TURN(rows=rows, count=cap)
        counts |= {uncounted[number]: (waiting, ready, id) for number, waiting, ready, id in found if waiting}
        uncounted = [uncounted[number] for number, waiting, *_ in found if waiting == cap]
    return counts, not uncounted


def _tenants_held_by(
    queue_id: int, limits: QueueLimits, tenant_keys: Collection[bytes | None], now: int
) -> Operation[dict[bytes | None, HeldBy]]:
    keys = {budgets.of_tenant(queue_id, key): key for key in tenant_keys if limits.per_tenant_limit.applies}
    found = yield from budgets.load(queue_id, keys, limits.per_tenant_limit, now, 1)
    return {keys[key]: HeldBy(f"per_tenant.{each.held_by}") for key, each in found.items() if each.held_by}
