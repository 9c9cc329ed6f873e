"""Amending: giving a failed message another payload or metadata, and keeping what its producer sent."""

import msgspec
from sqlalchemy import update

from leasebus.model.envelope import PreparedMessage, body_size
from leasebus.model.errors import NotFound, WrongState
from leasebus.model.states import State

from ..rows import IDENTITY_SLOT, ORIGINAL_SLOT, Body, Note
from ..statements import Operation, Query, param
from ..tables import messages
from ..transaction import Transaction
from . import reading, state_rows

_REPLACE = Query(
    update(messages)
    .where(messages.c.id == param("id"))
    .values(is_binary=param("is_binary"), payload=param("payload"), metadata=param("metadata"))
)


def check_failed(state: State) -> None:
    if state is not State.FAILED:
        raise WrongState(f"Only a failed message can be amended, and this one is {state}.")


def amend(tx: Transaction, id: int, given: PreparedMessage, *, payload: bool, metadata: bool) -> Operation[None]:
    """Take the payload, the metadata or both from `given`."""
    row = (yield from state_rows.lock(tx, [id])).get(id)
    stored = yield from reading.message_by_id(id)
    if row is None or stored is None:
        raise NotFound("The message has just been removed.")
    now, old = tx.changes.now, stored.body
    lapse = row.die(tx.settings[row.queue_id]) if row.overdue(now) else None
    check_failed(row.state(now))

    source = given if payload else old
    new = Body(source.is_binary, source.payload, given.metadata if metadata else old.metadata)
    row.size += body_size(new.is_binary, new.payload, new.metadata) - body_size(
        old.is_binary, old.payload, old.metadata
    )
    row.token = None  # a late ack would complete it with the work of the old payload
    notes = [Note.other(id, IDENTITY_SLOT, now, msgspec.msgpack.encode(stored.identity()))]
    if stored.original is None:
        notes.append(Note.other(id, ORIGINAL_SLOT, now, msgspec.msgpack.encode(old)))
    yield _REPLACE(id=id, **msgspec.structs.asdict(new))
    yield from state_rows.save_notes([*notes, lapse] if lapse else notes)
    yield from state_rows.save(tx, [row])
