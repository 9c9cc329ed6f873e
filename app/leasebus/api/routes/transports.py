"""The health of the transports. They are configured in the server's file, never here."""

from leasebus.model.transport import TransportList

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("transports")


@route("GET /transports", Need.ADMIN, during_outage=True)
async def list_transports(call: Call) -> TransportList:
    """List the transports and their health.

    Each process runs every transport, and reports on its own.
    """
    return TransportList(call.services.transports.health())
