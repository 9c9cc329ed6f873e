"""Schedules: messages that the clock sends."""

from leasebus.model.dispatch import Dispatched
from leasebus.model.errors import NotFound, OperationConflict, WrongState
from leasebus.model.schedule import RunRequest, Schedule, ScheduleList, ScheduleName, ScheduleRequest

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("schedules")


@route("GET /schedules", Need.ADMIN)
async def list_schedules(call: Call) -> ScheduleList:
    """List the schedules."""
    return ScheduleList(await call.services.bus.schedules.all())


@route("PUT /schedules/{schedule}", Need.ADMIN)
async def put_schedule(call: Call, schedule: ScheduleName, body: ScheduleRequest) -> Schedule:
    """Create or replace a schedule.

    It sends one message at each tick, however many instances run. After downtime it sends one for the latest
    tick that it missed. One that is paused stays so.
    """
    return await call.services.bus.schedules.put(schedule, body)


@route("GET /schedules/{schedule}", Need.ADMIN, NotFound)
async def get_schedule(call: Call, schedule: ScheduleName) -> Schedule:
    """Read a schedule, with its next tick and its last run."""
    return await call.services.bus.schedules.get(schedule)


@route("POST /schedules/{schedule}/pause", Need.ADMIN, NotFound)
async def pause_schedule(call: Call, schedule: ScheduleName) -> Schedule:
    """Pause a schedule.

    It sends nothing until it is resumed, and does not make up for the ticks in between.
    """
    return await call.services.bus.schedules.set_paused(schedule, paused=True)


@route("POST /schedules/{schedule}/resume", Need.ADMIN, NotFound)
async def resume_schedule(call: Call, schedule: ScheduleName) -> Schedule:
    """Resume a paused schedule, from its next tick."""
    return await call.services.bus.schedules.set_paused(schedule, paused=False)


@route("POST /schedules/{schedule}/run", Need.ADMIN, NotFound, OperationConflict, WrongState)
async def run_schedule(call: Call, schedule: ScheduleName, body: RunRequest) -> Dispatched:
    """Send a schedule's message now.

    It works during a pause too, and moves no tick. With `overlap: "skip"`, it is refused while the last run is
    delayed, ready or leased.
    """
    return await call.services.bus.schedules.run(schedule, body.operation_id)


@route("DELETE /schedules/{schedule}", Need.ADMIN, NotFound)
async def delete_schedule(call: Call, schedule: ScheduleName) -> None:
    """Delete a schedule.

    The messages that it has sent stay.
    """
    await call.services.bus.schedules.delete(schedule)
