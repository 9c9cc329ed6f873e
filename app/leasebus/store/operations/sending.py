"""Sending: telling new messages from repeats and conflicts, and storing the new ones."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple
from sqlalchemy import BigInteger, LargeBinary, func, select

from leasebus.model.envelope import Accepted, Identity, PreparedMessage
from leasebus.model.errors import LeasebusError, OperationConflict, invalid
from leasebus.model.limits import MAX_DELAY_SECONDS
from leasebus.model.states import State
from leasebus.model.times import SECOND

from .. import lanes
from ..changes import Changes, Event
from ..database import Shortcuts
from ..rows import StateRow
from ..statements import NOW, WITH_CONTENT, Each, Insert, InsertNumbered, Operation, Query, Row, clock, one_of, param
from ..tables import dispatches, messages, states
from . import groups
from .claiming import Demand, Leased, deal, new_token

_WHEN = attrgetter("row.lane", "row.at")

_named = messages.alias("named")
ID_OF_OPERATION = (
    select(_named.c.id)
    .where(_named.c.queue_id == param("queue_id"), _named.c.operation_id == param("operation_id"))
    .scalar_subquery()
)

# The database hashes the bodies, so a small repeat never fetches a large original.
_EXISTING = Each(
    select(
        NOW,
        messages.c.operation_id,
        messages.c.erased,
        *messages.c["name", "version", "kind", "is_binary"],
        func.sha256(messages.c.payload),
        func.sha256(messages.c.metadata),
        states,
    )
    .select_from(WITH_CONTENT)
    .where(states.c.id == ID_OF_OPERATION),
    queue_id=BigInteger(),
    operation_id=LargeBinary(),
)
DISPATCHED = Query(select(dispatches).where(one_of(dispatches.c.operation_id, "operation_ids")))
INSERT_STATES = InsertNumbered(states)
INSERT_MESSAGES = Insert(messages)
_INSERT_DISPATCHES = Insert(dispatches)


class Copy(msgspec.Struct, gc=False):
    """A draft on its way into one queue."""

    draft: PreparedMessage
    queue_id: int
    row: StateRow  # its times count from the moment of sending, which the database will give


class _Earlier(NamedTuple):
    """What an id already names."""

    source: PreparedMessage | Identity | None  # None once erased, when any repeat is a duplicate
    state: State | None = None
    queues: tuple[str, ...] = ()

    def check(self, draft: PreparedMessage, where: str) -> None:
        identity = self.source.identity() if isinstance(self.source, PreparedMessage) else self.source
        if identity and (differing := identity.differences(draft.identity())):
            raise OperationConflict(
                f"{draft.path + ': ' if draft.path else ''}The operation_id {draft.operation_id.decode()!r} already "
                f"names a message {where} that differs in: {', '.join(differing)}. "
                "Repeat a send with the same bytes, or give a new message a new id.",
                field=draft.path,
            )


class Intake:
    """The sends of one transaction. Each request is judged whole, and a refusal leaves no trace."""

    def __init__(self, queue_ids: Mapping[str, int], drafts: Sequence[PreparedMessage], changes: Changes) -> None:
        self._queue_ids = queue_ids
        self._drafts = drafts
        self._changes = changes
        self._group_keys = {
            groups.key(queue_ids[queue], draft.group) for draft in drafts if draft.group for queue in draft.queues
        }
        self._occupied: set[bytes] = set()
        self._stored: dict[tuple[int, bytes], _Earlier] = {}
        self._dispatched: dict[bytes, _Earlier] = {}
        self._copies: dict[tuple[int, bytes], Copy] = {}
        self._dispatching: list[PreparedMessage] = []

    @property
    def stripes(self) -> Iterable[int]:
        return map(groups.stripe, self._group_keys)

    def prepare(self, *, look_first: bool) -> Operation[None]:
        """Call with the stripes locked. Without a look, a repeat surfaces in `store` as DuplicateKey."""
        self._occupied = yield from groups.occupied(self._group_keys)
        if look_first and self._drafts:
            yield from self._look()
        if not self._changes.now and any(draft.available_at is not None for draft in self._drafts):
            self._changes.now = yield from clock()

    def admit(self, drafts: Sequence[PreparedMessage]) -> list[Accepted]:
        copies, dispatching = len(self._copies), len(self._dispatching)
        try:
            return [self._admit(draft) for draft in drafts]
        except LeasebusError:
            while len(self._copies) > copies:
                row = self._copies.popitem()[1].row
                if row.group_key and row.place != lanes.BLOCKED:
                    self._occupied.remove(row.group_key)
            while len(self._dispatching) > dispatching:
                del self._dispatched[self._dispatching.pop().operation_id]
            raise

    def hand_over(self, demands: Sequence[Demand], max_bytes: int) -> list[tuple[int, Copy]]:
        """Lease admitted copies to claims on queues that have nothing else due. Each comes with its want."""
        ready = (copy for copy in self._copies.values() if not copy.row.at and copy.row.place in lanes.WAITING)
        due = sorted(((copy.row.lane, copy.row.size, copy) for copy in ready), key=itemgetter(0))
        token, handed = new_token(), []
        for number, demand, want, copy in deal(demands, due, max_bytes):
            row = copy.row
            row.attempt, row.token, row.lease, row.claim_key = 1, token, want.lease, want.key
            row.lease_until(want.lease, demand.settings)
            handed.append((number, copy))
        return handed

    def store(self, shortcuts: Shortcuts) -> Operation[None]:
        changes = self._changes
        copies = list(self._copies.values())
        routed = [
            (draft.operation_id, msgspec.msgpack.encode(draft.identity()), ",".join(draft.queues).encode())
            for draft in self._dispatching
        ]
        if not copies and not routed:
            return
        insert = shortcuts.insert if copies and shortcuts.insert else _insert
        changes.now, ids = yield from insert(copies, routed, changes.now or None)
        if ids:
            for copy, id in zip(copies, ids, strict=True):
                copy.row.id = id
        for (lane, delay), count in Counter(map(_WHEN, copies)).items():
            changes.tally[lane // lanes.WIDTH, Event.SEND] += count
            if lane % lanes.WIDTH != lanes.BLOCKED:
                changes.falls_due(lane, changes.now + delay)

    def _look(self) -> Operation[None]:
        keys = {(self._queue_ids[queue], draft.operation_id) for draft in self._drafts for queue in draft.queues}
        for now, operation_id, erased, *columns in (yield _EXISTING(rows=list(keys))) if keys else ():
            row = StateRow(*columns[len(Identity._fields) :])
            identity = None if erased else Identity(*columns[: len(Identity._fields)])
            self._stored[row.queue_id, operation_id] = _Earlier(identity, row.state(now))
        # After the messages: a dispatch that commits between the two looks is then seen as a whole.
        if routed := [draft.operation_id for draft in self._drafts if draft.routed]:
            for operation_id, packed, queues, _ in (yield DISPATCHED(operation_ids=routed)):
                identity = packed and msgspec.msgpack.decode(packed, type=Identity)
                names = tuple(queues.decode().split(",")) if queues else ()
                self._dispatched[operation_id] = _Earlier(identity, queues=names)

    def _admit(self, draft: PreparedMessage) -> Accepted:
        if draft.routed:
            if earlier := self._dispatched.get(draft.operation_id):
                self._repeat(draft, earlier, "on the bus", earlier.queues)
                return Accepted(True, earlier.queues)
            self._dispatched[draft.operation_id] = _Earlier(draft, queues=draft.queues)
            self._dispatching.append(draft)

        accepted = Accepted(bool(draft.queues), draft.queues)
        for queue in draft.queues:
            key = self._queue_ids[queue], draft.operation_id
            if key in self._copies:
                copy = self._copies[key]
                earlier = _Earlier(copy.draft, copy.row.state(0))
            else:
                earlier = self._stored.get(key)
            if earlier:
                self._repeat(draft, earlier, f"in the queue {queue!r}", (queue,))
                accepted.state = earlier.state
            else:
                self._copies[key] = self._copy(draft, key[0])
                accepted.duplicate = False
        return accepted

    def _repeat(self, draft: PreparedMessage, earlier: _Earlier, where: str, queues: Iterable[str]) -> None:
        event = Event.CONFLICT
        try:
            earlier.check(draft, where)
            event = Event.DUPLICATE
        finally:
            for queue in queues:
                if queue in self._queue_ids:
                    self._changes.tally[self._queue_ids[queue], event] += 1

    def _copy(self, draft: PreparedMessage, queue_id: int) -> Copy:
        delay = draft.delay
        if draft.available_at is not None:
            delay = max(0, draft.available_at - self._changes.now)
            if delay > MAX_DELAY_SECONDS * SECOND:
                raise invalid(draft.path, "available_at", "must be at most 10 years from now.")
        place = lanes.waiting(draft.priority)
        group_key = None
        if draft.group:
            group_key = groups.key(queue_id, draft.group)
            if group_key in self._occupied:
                place = lanes.BLOCKED
            self._occupied.add(group_key)
        return Copy(draft, queue_id, StateRow.new(draft, lanes.first(queue_id) + place, delay, group_key))


def send(
    requests: Sequence[Sequence[PreparedMessage]],
    queue_ids: Mapping[str, int],
    shortcuts: Shortcuts,
    waiting: Sequence[Demand] = (),
    max_bytes: int = 0,
    *,
    look_first: bool,
) -> Operation[tuple[list[list[Accepted] | LeasebusError], list[Leased], Changes]]:
    """What the `waiting` claims can take, up to `max_bytes`, is stored already leased to them."""
    changes = Changes()
    intake = Intake(queue_ids, [draft for request in requests for draft in request], changes)
    yield from groups.lock(intake.stripes)
    yield from intake.prepare(look_first=look_first)
    outcomes: list[list[Accepted] | LeasebusError] = []
    for request in requests:
        try:
            outcomes.append(intake.admit(request))
        except LeasebusError as refusal:
            outcomes.append(refusal)
    handed = intake.hand_over(waiting, max_bytes) if waiting else ()
    yield from intake.store(shortcuts)
    return outcomes, [_leased(want, copy, changes.now) for want, copy in handed], changes


def _leased(want: int, copy: Copy, now: int) -> Leased:
    d, row = copy.draft, copy.row
    assert row.lease is not None
    assert row.token is not None
    return Leased(
        want, None, row.id, row.lane, row.size, row.attempt, row.errors, now + row.at, row.lease, row.token,
        row.group_key, d.operation_id, d.name, d.version, d.kind, d.is_binary, d.payload, d.metadata, d.group,
        d.traceparent, now,
    )  # fmt: skip


def _insert(
    copies: Sequence[Copy], routed: Sequence[tuple[bytes, bytes, bytes]], now: int | None
) -> Operation[tuple[int, Sequence[int]]]:
    """Returns the time of sending, which is `now` if that is given, and the copies' ids.

    A shortcut may leave the ids out unless a copy is leased.
    """
    now = now or (yield from clock())
    if routed:
        yield _INSERT_DISPATCHES(rows=[(*dispatch, now) for dispatch in sorted(routed)])
    if not copies:
        return now, ()

    rows = [
        (lane, now + at, ttl, expires_at and now + expires_at, dies_at and now + dies_at, *rest)
        for _, lane, at, ttl, expires_at, dies_at, *rest in [astuple(copy.row) for copy in copies]
    ]
    ids = [id for (id,) in (yield INSERT_STATES(rows=rows))]
    # In the order of their ids, which SQLite can append. The servers' shortcuts sort by key, against deadlocks.
    yield INSERT_MESSAGES(rows=[message_row(id, c.queue_id, now, c.draft) for id, c in zip(ids, copies, strict=True)])
    return now, ids


def message_row(id: int, queue_id: int, sent_at: int, d: PreparedMessage) -> Row:
    return (
        id, queue_id, sent_at, d.version, d.is_binary, False, d.kind,
        d.operation_id, d.name, d.group, d.traceparent, d.metadata, d.payload,
    )  # fmt: skip
