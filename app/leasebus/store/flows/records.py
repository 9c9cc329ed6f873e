"""The rows of `flows`, and what follows from their counts."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, select

from leasebus.model.times import FOREVER, SECOND

from ..rows import Phase
from ..statements import NOW, Insert, Operation, Query, Row, Upsert, one_of, param, select_by
from ..tables import flows, flows_by_time
from ..transaction import Transaction

_CANCEL_INTERVAL = SECOND  # until then the rest of a cancel is left to its caller
_DUE_FLOWS = 200

_COLUMNS = flows.c["id", "steps", "cancelled", "work_at"]
_by_ids = select(*_COLUMNS).where(one_of(flows.c.id, "ids"))
_READ = Query(_by_ids)
_LOCK = Query(_by_ids.add_columns(NOW).order_by(flows.c.id).with_for_update())
_PAGE = Query(select(*_COLUMNS).where(flows.c.id > param("after")).order_by(flows.c.id).limit(param("count")))
_DUE = Query(
    select_by(flows_by_time, *_COLUMNS).where(flows.c.work_at <= NOW).order_by(flows.c.work_at).limit(_DUE_FLOWS)
)
_ACTIVE = Query(select(flows.c.id).where(one_of(flows.c.id, "ids"), flows.c.active))
_INSERT = Insert(flows)
_SAVE = Upsert(flows)
_REMOVE = Query(delete(flows).where(one_of(flows.c.id, "ids")))

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[int, list[int]]).decode
_PHASES = len(Phase)


class Part(NamedTuple):
    """The messages of a flow that are in one step and phase, which is one range of the index."""

    flow_id: bytes
    step: int
    phase: int
    size: int


class FlowRecord(msgspec.Struct, gc=False):
    id: bytes
    steps: dict[int, list[int]]  # for each step that has messages, in order, how many are in each phase
    cancelled: bool = False  # until it has finished
    work_at: int | None = None
    stored: bool = False

    @classmethod
    def of(cls, row: Row) -> "FlowRecord":
        id, steps, cancelled, work_at = row
        return cls(id, _decode(steps), bool(cancelled), work_at, True)

    def count(self, step: int, phase: int, change: int) -> None:
        counts = self.steps.get(step)
        if counts is None:
            in_order = step > next(reversed(self.steps), -1)
            counts = self.steps[step] = [0] * _PHASES
            if not in_order:
                self.steps = dict(sorted(self.steps.items()))
        counts[phase] += change
        if not any(counts):
            del self.steps[step]

    @property
    def finished(self) -> bool:
        return not any(any(counts[: Phase.COMPLETED]) for counts in self.steps.values())

    @property
    def active(self) -> bool:
        """Whether it can go on by itself, as far as its counts tell."""
        return self.cancelled or any(counts[Phase.FREE] for counts in self.steps.values()) or bool(self.freeable())

    def gates(self) -> tuple[int, int]:
        """The highest step that may run, and the highest that may run despite failures."""
        failed = FOREVER
        for step, counts in self.steps.items():
            if any(counts[: Phase.FAILED]):
                return min(step, failed), step
            if counts[Phase.FAILED]:
                failed = min(step, failed)
        return failed, FOREVER

    def freeable(self) -> list[Part]:
        """The held messages that no longer have anything to wait for."""
        gate, step = self.gates()
        if self.cancelled or step == FOREVER:
            return []
        phases = (Phase.HELD, Phase.HELD_DESPITE_FAILURES) if step == gate else (Phase.HELD_DESPITE_FAILURES,)
        return [Part(self.id, step, phase, size) for phase in phases if (size := self.steps[step][phase])]

    def parts(self, *phases: Phase) -> Iterator[Part]:
        for phase in phases:
            yield from (Part(self.id, step, phase, size[phase]) for step, size in self.steps.items() if size[phase])

    def row(self, now: int) -> Row:
        """Its columns, after working out whether it needs more work than this transaction has done."""
        if self.finished:
            self.cancelled = False
            pending = any(any(counts[Phase.KEPT_COMPLETED :]) for counts in self.steps.values())
        else:
            pending = bool(self.freeable())
        self.work_at = now + _CANCEL_INTERVAL if self.cancelled else now if pending else None
        return self.id, _encode(self.steps), self.active, self.cancelled, self.work_at


def read(ids: Collection[bytes]) -> Operation[list[FlowRecord]]:
    return [FlowRecord.of(row) for row in (yield _READ(ids=list(ids)))]


def page(after: bytes, count: int) -> Operation[list[FlowRecord]]:
    return [FlowRecord.of(row) for row in (yield _PAGE(after=after, count=count))]


def due() -> Operation[list[FlowRecord]]:
    """Some of those that need work now, the longest waiting first."""
    return [FlowRecord.of(row) for row in (yield _DUE())]


def active(ids: Collection[bytes]) -> Operation[set[bytes]]:
    return {id for (id,) in (yield _ACTIVE(ids=list(ids)))}


def lock(tx: Transaction, ids: Collection[bytes]) -> Operation[dict[bytes, FlowRecord]]:
    """A flow that has no row comes back empty. If another transaction begins it too, one `save` is a DuplicateKey."""
    if missing := [id for id in ids if id not in tx.flows]:
        tx.flows.update({id: FlowRecord(id, {}) for id in missing})
        for *row, now in (yield _LOCK(ids=missing)):
            tx.flows[row[0]] = FlowRecord.of(row)
            tx.changes.now = tx.changes.now or now  # saves a round trip while the lock is held
    return {id: tx.flows[id] for id in ids}


def save(tx: Transaction, changed: Collection[FlowRecord]) -> Operation[None]:
    """A flow's row lasts as long as any of its messages."""
    now = yield from tx.now()
    if ended := [flow.id for flow in changed if flow.stored and not flow.steps]:
        yield _REMOVE(ids=ended)
    if rows := [flow.row(now) for flow in changed if flow.steps and flow.stored]:
        yield _SAVE(rows=rows)
    if rows := [flow.row(now) for flow in changed if flow.steps and not flow.stored]:
        yield _INSERT(rows=sorted(rows))  # in the order of the key, against deadlocks
    for flow in changed:
        flow.stored = bool(flow.steps)
        tx.changes.flows_due |= flow.stored and flow.work_at == now
