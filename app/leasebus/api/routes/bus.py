"""Commands, events and queries."""

from collections.abc import Awaitable, Sequence

from leasebus.model.dispatch import QUERY_WAIT_SECONDS, Dispatched, DispatchedBatch
from leasebus.model.envelope import Envelope, EnvelopeBatch, PreparedMessage
from leasebus.model.errors import OperationConflict, invalid
from leasebus.model.states import Kind

from ..access import Need
from ..call import Call, Reply, encode
from ..route import Router
from .messages import WaitQuery

route = Router("bus")


async def _prepare(call: Call, kind: Kind, envelopes: Sequence[tuple[Envelope, None, str]]) -> list[PreparedMessage]:
    for envelope, _, path in envelopes:
        call.caller.require(Need.SEND, name=envelope.name)
        if envelope.kind not in (None, kind):
            raise invalid(path, "kind", f"must be `{kind}` here. Leave it out, or use the endpoint of its kind.")
        envelope.kind = kind
    return await call.prepare(envelopes)


async def _dispatch_batch(call: Call, kind: Kind, batch: EnvelopeBatch) -> DispatchedBatch:
    envelopes = [(envelope, None, f"messages[{index}]") for index, envelope in enumerate(batch.messages)]
    return DispatchedBatch(await call.services.bus.dispatch(await _prepare(call, kind, envelopes)))


async def _reply(outcome: Awaitable[Dispatched]) -> Reply:
    sent = await outcome
    return Reply(200 if sent.state else 202, encode(sent))


@route("POST /commands", Need.SEND, OperationConflict, answers={202: Dispatched, 200: Dispatched})
async def send_command(call: Call, query: WaitQuery, body: Envelope) -> Awaitable[Reply]:
    """Send a command to the queue of the first route that matches.

    With no such route it goes to `messages`. The answer is 200 if a wait saw it finish, and otherwise 202.
    A repeat queues nothing, and can wait again.
    """
    (message,) = await _prepare(call, Kind.COMMAND, [(body, None, "")])
    wait = query.wait_seconds or 0
    return _reply(await call.services.bus.command(message, wait, call.abandoned() if wait else None))


@route("POST /commands/batch", Need.SEND, OperationConflict, answers={202: DispatchedBatch})
async def send_commands(call: Call, body: EnvelopeBatch) -> DispatchedBatch:
    """Send several commands, without waiting for them.

    They are stored in order, all or none. An error names the index of the command at fault.
    """
    return await _dispatch_batch(call, Kind.COMMAND, body)


@route("POST /events", Need.SEND, OperationConflict, answers={202: Dispatched})
async def send_event(call: Call, body: Envelope) -> Dispatched:
    """Send an event to the queue of every route that matches.

    With no such route it goes to `messages`. The copies are stored in one transaction, and each is then leased,
    retried and failed on its own.
    """
    return (await call.services.bus.dispatch(await _prepare(call, Kind.EVENT, [(body, None, "")])))[0]


@route("POST /events/batch", Need.SEND, OperationConflict, answers={202: DispatchedBatch})
async def send_events(call: Call, body: EnvelopeBatch) -> DispatchedBatch:
    """Send several events.

    They are stored in order, all or none. An error names the index of the event at fault.
    """
    return await _dispatch_batch(call, Kind.EVENT, body)


@route("POST /queries", Need.SEND, OperationConflict, answers={200: Dispatched, 202: Dispatched})
async def send_query(call: Call, query: WaitQuery, body: Envelope) -> Awaitable[Reply]:
    """Send a query to the queue of the first route that matches, and wait for its result.

    The wait is 30 seconds by default, and the answer is 202 if it ends first. The query expires then, unless a
    worker holds it, and is removed ten minutes after any outcome.
    """
    (message,) = await _prepare(call, Kind.QUERY, [(body, None, "")])
    wait = QUERY_WAIT_SECONDS if query.wait_seconds is None else query.wait_seconds
    return _reply(await call.services.bus.query(message, wait, call.abandoned() if wait else None))
