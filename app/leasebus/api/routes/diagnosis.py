"""Finding out what failed, and where a message is."""

from leasebus.model.diagnosis import FailureSummary, SightingList
from leasebus.model.errors import NotFound
from leasebus.model.fields import OperationId, QueueName, Request, encode_text
from leasebus.model.limits import MAX_ID_BYTES
from leasebus.store.operations import diagnosing

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("repairs")


class FindQuery(Request):
    operation_id: OperationId


@route("GET /queues/{queue}/failures", Need.READ, NotFound)
async def summarize_failures(call: Call, queue: QueueName) -> FailureSummary:
    """Count a queue's failed messages by name and cause.

    It also lists the groups in which messages wait behind a failed head. The work is bounded, and `exact` says
    whether it covered every failed message.
    """
    queues = call.services.queues
    record = await queues.inspection.record(queue)
    await queues.maintenance.reap_briefly()
    return await queues.database.read(diagnosing.summary, record.id)


@route("GET /messages", Need.READ)
async def find_messages(call: Call, query: FindQuery) -> SightingList:
    """Find an id in every queue that the caller may read."""
    operation_id = encode_text(query.operation_id, MAX_ID_BYTES, "", "operation_id")
    queues = call.services.queues
    await queues.definitions.refresh()
    readable = {id: name for id, name in queues.catalog.names.items() if call.caller.may(Need.READ, name)}
    return SightingList(await queues.database.read(diagnosing.sightings, readable, operation_id))
