"""Ordered groups. A group's members are the rows that carry its key, and all but the first are blocked.

Whoever adds or removes a member holds the group's stripe, taken before any other lock, and reads the
members afterwards. So ids rise in the order of commit, and a send cannot slip in behind a head that is
just leaving. Claims take no stripe.
"""

from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b

from sqlalchemy import BigInteger, LargeBinary, select

from leasebus.model.signing import UNGROUPED

from .. import lanes
from ..changes import Changes
from ..rows import StateRow
from ..statements import Each, Operation, Query, one_of, param, select_by
from ..tables import STRIPES, by_group, states, stripes
from . import state_rows

# With plain equality PostgreSQL could drop the key from the ORDER BY, and walk the primary key instead.
_IN_GROUP = states.c.group_key.in_([param("group_key"), param("group_key")])

_LOCK = Query(select(stripes).where(one_of(stripes.c.stripe, "stripes")).order_by(stripes.c.stripe).with_for_update())
_LAST = Each(
    select_by(by_group, states.c.group_key)
    .where(_IN_GROUP)
    .order_by(states.c.group_key.desc(), states.c.id.desc())
    .limit(1),
    group_key=LargeBinary(),
)
_HEAD = Each(
    select_by(by_group, states)
    .where(_IN_GROUP, states.c.id > param("after"))
    .order_by(states.c.group_key, states.c.id)
    .limit(1)
    .with_for_update(),
    group_key=LargeBinary(),
    after=BigInteger(),
)


def key(queue_id: int, group: bytes) -> bytes:
    return blake2b(group, salt=queue_id.to_bytes(8), digest_size=16).digest()


def stripe(group_key: bytes | None) -> int:
    return UNGROUPED if group_key is None else int.from_bytes(group_key[:2]) % STRIPES


def lock(wanted: Iterable[int]) -> Operation[None]:
    if numbers := set(wanted) - {UNGROUPED}:
        yield _LOCK(stripes=list(numbers), unread=True)  # so a dialect may send it along with the next statement


def occupied(keys: Collection[bytes]) -> Operation[set[bytes]]:
    rows = (yield _LAST(rows=[(key,) for key in keys])) if keys else ()
    return {row[0] for row in rows}


def advance(groups: Mapping[bytes, int], changes: Changes) -> Operation[None]:
    """Unblock the head of each group. The mapping gives an id that no member precedes, or 0."""
    if groups:
        heads = [StateRow(*row) for row in (yield _HEAD(rows=list(groups.items())))]
        blocked = [head for head in heads if head.place == lanes.BLOCKED]
        for head in blocked:
            head.wait_until(head.at)
        yield from state_rows.save(blocked, changes)
