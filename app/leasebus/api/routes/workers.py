"""Which workers are alive, and what they hold."""

from leasebus.model.fields import QueueName, Request, check_queue_name
from leasebus.model.worker import WorkerList

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("workers")


class WorkerQuery(Request):
    queue: QueueName | None = None


@route("GET /workers", Need.READ)
async def list_workers(call: Call, query: WorkerQuery) -> WorkerList:
    """List the workers of the queues that the caller may read, or of one queue.

    A worker is the `worker` of a claim. It is listed while it holds a message, and for five minutes after any instance
    last heard from it. What another instance has heard shows within five seconds.
    """
    if query.queue is not None:
        call.caller.require(Need.READ, queue=check_queue_name(query.queue))
    return await call.services.queues.workers.all(
        lambda queue: query.queue in (None, queue) and call.caller.may(Need.READ, queue)
    )
