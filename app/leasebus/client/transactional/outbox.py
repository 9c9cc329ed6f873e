"""Sending by a row in the application's transaction."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from leasebus.model.delivery import FollowUp
from leasebus.model.envelope import Envelope
from leasebus.model.errors import LeasebusError, TooLarge, invalid
from leasebus.model.fields import check_queue_name
from leasebus.model.limits import MAX_BATCH_ITEMS
from leasebus.model.states import Kind

from ..envelopes import check, encode
from ..tracing import traced
from .drivers import driver_for


async def insert(connection: Any, envelopes: Iterable[Envelope], to: str | Kind) -> list[str]:
    """Write messages for a queue, or of a kind for the bus to route, and return their ids. It never commits."""
    driver, messages = driver_for(connection), [traced(each) for each in envelopes]
    if len(messages) > MAX_BATCH_ITEMS:
        raise TooLarge(f"A batch holds at most {MAX_BATCH_ITEMS:,} messages. Send fewer at a time.")
    queue = None if isinstance(to, Kind) else check_queue_name(to)
    values: list[str | None] = []
    for message in messages:
        if isinstance(to, Kind):
            if message.kind not in (None, to):
                raise invalid("", "kind", f"must be `{to}` here, or be left out.")
            message = replace(message, kind=to)
        check(text := encode(message))
        values += queue, driver.json_value(text)
    if messages:
        # One statement, so that a batch is all or none even on a connection in autocommit mode.
        rows = ", ".join([f"(?, {driver.json_marker})"] * len(messages))
        await driver.execute(f"INSERT INTO leasebus_outbox (queue, envelope) VALUES {rows}", values)
    return [message.operation_id for message in messages]


async def find(connection: Any, operation_id: str) -> FollowUp | None:
    """A message that `insert` wrote with an id of its own making, if it is still in the outbox. It scans the table."""
    if operation_id.isalnum():  # as those ids are, so it holds none of LIKE's wildcards
        sql = "SELECT queue, envelope FROM leasebus_outbox WHERE envelope LIKE ?"
        for queue, text in (await driver_for(connection).execute(sql, [f'%"operation_id":"{operation_id}"%'])).rows:
            with suppress(LeasebusError):
                if (message := check(text)).operation_id == operation_id:
                    return replace(message, queue=queue.decode() if isinstance(queue, bytes) else queue)
    return None
