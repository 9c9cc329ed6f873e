"""Probes for load balancers and orchestrators."""

from leasebus.model.fields import Answer
from leasebus.model.limits import Limits

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("health")


class Status(Answer):
    """All is well."""

    status: str


class Readiness(Status):
    """All is well, and these are the limits on what is sent."""

    limits: Limits


@route("GET /health", Need.NOTHING)
async def health(call: Call) -> Status:
    """Say that the process is up."""
    return Status("up")


@route("GET /ready", Need.NOTHING)
async def ready(call: Call) -> Readiness:
    """Say that the database answers."""
    await call.services.queues.now()
    return Readiness("ready", call.services.queues.limits)
