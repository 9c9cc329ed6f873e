"""What is left of a limit, for one queue or for one of its tenants. Change a budget only under its queue's stripe.

A rate is a token bucket. For `max_leased` a budget lists the messages that it has let out, and reads their rows when
the list gets long. So no lapse, crash or repair has to give a slot back, and none can leak.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import ceil, inf

import msgspec
from sqlalchemy import delete, select

from leasebus.model.queue import Limit
from leasebus.model.times import FOREVER, SECOND

from .. import lanes
from ..rows import queue_key
from ..statements import NOW, Operation, Query, Upsert, one_of, select_by
from ..tables import budgets, budgets_by_time, states
from ..transaction import Transaction
from . import stripes
from .state_rows import CHUNK_ROWS

_CHECK_EVERY = 60 * SECOND
_SPARE_HOLDERS = 64

_READ = Query(select(budgets.c.budget_key, budgets.c.state).where(one_of(budgets.c.budget_key, "keys")))
_SAVE = Upsert(budgets)
_REMOVE = Query(delete(budgets).where(one_of(budgets.c.budget_key, "keys")))
_TO_CHECK = Query(
    select_by(budgets_by_time, budgets.c.budget_key, budgets.c.queue_id)
    .where(budgets.c.check_at <= NOW)
    .order_by(budgets.c.check_at)
    .limit(CHUNK_ROWS)
)
# The order keeps PostgreSQL from answering by a scan of the index on lanes.
_HOLDERS = Query(select(*states.c["id", "lane", "at"]).where(one_of(states.c.id, "ids")).order_by(states.c.id))


class _State(msgspec.Struct):
    tokens: float = inf  # as of `at`, and never more than the burst
    at: int = 0
    holders: set[int] = set()  # every live lease's message, and some whose lease has ended
    prune_at: int = _SPARE_HOLDERS  # the length at which to find out which
    served_at: int = 0


_decode = msgspec.msgpack.Decoder(_State).decode


@dataclass(slots=True)
class Budget:
    """As of one moment in a transaction."""

    key: bytes
    queue_id: int
    limit: Limit
    state: _State
    first_end: int = FOREVER  # of the leases that are known to be live

    @property
    def slots(self) -> float:
        return inf if self.limit.max_leased is None else max(0, self.limit.max_leased - len(self.state.holders))

    @property
    def allowance(self) -> float:
        """How many more may be delivered now."""
        return min(self.slots, self.state.tokens // 1 if self.limit.per_second else inf)

    @property
    def free_at(self) -> int:
        """When the allowance is next at least one, unless a lease is settled sooner."""
        rate, state = self.limit.per_second, self.state
        refilled = state.at + ceil((1 - state.tokens) / rate * SECOND) if rate and state.tokens < 1 else 0
        return max(refilled, 0 if self.slots else self.first_end)

    @property
    def held_by(self) -> str | None:
        """The field of the limit that is the bottleneck. A busy bucket has often just regained a few tokens."""
        if not self.slots:
            return "max_leased"
        return "per_second" if self.limit.per_second and self.state.tokens < max(1, self.limit.bucket / 2) else None

    def spend(self, message_id: int, lease_end: int) -> None:
        self.state.tokens -= 1
        self.hold(message_id, lease_end)

    def hold(self, message_id: int, lease_end: int) -> None:
        if self.limit.max_leased:
            self.state.holders.add(message_id)
            self.first_end = min(self.first_end, lease_end)


def of_queue(queue_id: int) -> bytes:
    return queue_key(queue_id, b"\0")  # no label holds a control character


def of_tenant(queue_id: int, tenant_key: bytes | None) -> bytes:
    """Messages without a tenant count as one tenant."""
    return tenant_key or queue_key(queue_id, b"")


def queue_stripe(queue_id: int) -> int:
    """Guards a queue's budgets and its tenants' turns."""
    return stripes.of_key(of_queue(queue_id))


def load(
    queue_id: int, keys: Collection[bytes], limit: Limit, now: int, wanted: float
) -> Operation[dict[bytes, Budget]]:
    """Each allowance is exact up to `wanted`, and may be too low beyond that."""
    stored = {key: _decode(state) for key, state in (yield _READ(keys=list(keys)))} if keys else {}
    found = {key: Budget(key, queue_id, limit, stored.get(key) or _State()) for key in keys}
    for budget in found.values():
        state = budget.state
        refill = max(0, now - state.at) / SECOND * limit.per_second if limit.per_second else inf
        state.tokens, state.at = min(limit.bucket, state.tokens + refill), now
    crowded = [
        each for each in found.values() if each.slots <= wanted or len(each.state.holders) >= each.state.prune_at
    ]
    yield from _prune(crowded, now)
    return found


def save(changed: Iterable[Budget]) -> Operation[None]:
    rows = [
        # Rounded, so that most saves leave the index alone.
        (
            each.key,
            each.queue_id,
            (each.state.at // _CHECK_EVERY + 2) * _CHECK_EVERY,
            msgspec.msgpack.encode(each.state),
        )
        for each in changed
    ]
    if rows:
        yield _SAVE(rows=rows)


def to_check() -> Operation[dict[int, list[bytes]]]:
    """By queue id, some of the budgets that have not been used for a while."""
    by_queue: dict[int, list[bytes]] = {}
    for key, queue_id in (yield _TO_CHECK()):
        by_queue.setdefault(queue_id, []).append(key)
    return by_queue


def remove_unused(tx: Transaction, by_queue: Mapping[int, list[bytes]]) -> Operation[None]:
    """A budget with a full bucket and no live lease is the same as none."""
    yield from stripes.lock(tx, map(queue_stripe, by_queue))
    now = yield from tx.now()
    checked: list[Budget] = []
    for queue_id, keys in by_queue.items():
        limits, own = tx.settings[queue_id].limits, {of_queue(queue_id)}
        for some, limit in (own & set(keys), limits), (set(keys) - own, limits.per_tenant_limit):
            checked += (yield from load(queue_id, some, limit, now, inf)).values()
    unused = {each.key for each in checked if not each.state.holders and each.state.tokens >= each.limit.bucket}
    yield from save(each for each in checked if each.key not in unused)
    if unused:
        yield _REMOVE(keys=list(unused))


def _prune(crowded: Collection[Budget], now: int) -> Operation[None]:
    ids = [id for budget in crowded for id in budget.state.holders]
    live: dict[int, int] = {}
    for start in range(0, len(ids), 10 * CHUNK_ROWS):  # SQLite binds no more than 32,766 values
        rows = yield _HOLDERS(ids=ids[start : start + 10 * CHUNK_ROWS])
        live |= {id: end for id, lane, end in rows if lane % lanes.WIDTH in lanes.LEASED and end > now}
    for budget in crowded:
        state = budget.state
        state.holders = {id for id in state.holders if id in live}
        state.prune_at = 2 * len(state.holders) + _SPARE_HOLDERS
        budget.first_end = min((live[id] for id in state.holders), default=FOREVER)
