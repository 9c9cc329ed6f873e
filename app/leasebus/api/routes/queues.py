"""Queues: their counts and their settings."""

from typing import Annotated

from leasebus.model import fields
from leasebus.model.errors import NotFound, QueueNotEmpty
from leasebus.model.fields import QueueName, Request, doc
from leasebus.model.message import Repaired
from leasebus.model.queue import Queue, QueueChanges, QueuePage, TenantList

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("queues")


class PageQuery(Request):
    limit: fields.PageSize | None = None
    cursor: fields.Cursor | None = None


class TenantQuery(Request):
    limit: fields.PageSize | None = None


class DeleteQuery(Request):
    force: Annotated[bool, doc("Delete unfinished and failed messages too.")] | None = None


@route("GET /queues", Need.READ)
async def list_queues(call: Call, query: PageQuery) -> QueuePage:
    """List the queues that the caller may read."""
    return await call.services.queues.inspection.queue_page(
        lambda queue: call.caller.may(Need.READ, queue), query.limit or 100, query.cursor or ""
    )


@route("GET /queues/{queue}", Need.READ, NotFound)
async def get_queue(call: Call, queue: QueueName) -> Queue:
    """Read a queue's settings and counts."""
    return await call.services.queues.inspection.queue(queue)


@route("GET /queues/{queue}/tenants", Need.READ, NotFound)
async def list_tenants(call: Call, queue: QueueName, query: TenantQuery) -> TenantList:
    """List a queue's busiest tenants.

    Each comes with its counts, and with the limit that is holding it back, if any.
    """
    return await call.services.queues.inspection.tenants(queue, query.limit or 100)


@route("PUT /queues/{queue}", Need.MANAGE)
async def put_queue(call: Call, queue: QueueName, body: QueueChanges) -> Queue:
    """Create a queue, or change the settings given."""
    await call.services.queues.configure(queue, body)
    return await get_queue(call, queue)


@route("POST /queues/{queue}/pause", Need.MANAGE, NotFound)
async def pause(call: Call, queue: QueueName) -> Queue:
    """Pause a queue.

    It accepts messages and delivers none. Leases that are out can still be settled. To pause a queue ahead of its
    first message, create it with `PUT`.
    """
    await call.services.queues.repairs.pause(queue)
    return await get_queue(call, queue)


@route("POST /queues/{queue}/resume", Need.MANAGE, NotFound)
async def resume(call: Call, queue: QueueName) -> Queue:
    """Resume a paused queue."""
    await call.services.queues.repairs.resume(queue)
    return await get_queue(call, queue)


@route("DELETE /queues/{queue}", Need.MANAGE, NotFound, QueueNotEmpty)
async def delete_queue(call: Call, queue: QueueName, query: DeleteQuery) -> Repaired:
    """Delete a queue with its settings and tombstones.

    Afterwards a repeat of one of its messages is a new message. The queue is gone once `more` is false. A forced delete
    that is not repeated finishes by itself, unless the queue is resumed.
    """
    return await call.services.queues.repairs.delete(queue, force=bool(query.force))
