"""The tasks that move messages out of a dead-letter queue."""

from leasebus.api.access import Need
from leasebus.api.call import Call
from leasebus.model.errors import NotFound
from leasebus.queues import KEPT_TASKS, MoveStatus, MoveTask

from .actions import Actions, Shape
from .addresses import arn_of, find, is_fifo, name_in_arn
from .errors import ErrorType, SqsError, bad_value, check_range
from .sending import new_ids

action = Actions()

MAX_PER_SECOND = 500


class StartTask(Shape):
    source_arn: str
    destination_arn: str | None = None
    max_number_of_messages_per_second: int | None = None


class ListTasks(Shape):
    source_arn: str
    max_results: int = 1


class CancelTask(Shape):
    task_handle: str


class Listed(Shape):
    status: str
    source_arn: str
    approximate_number_of_messages_moved: int
    approximate_number_of_messages_to_move: int
    started_timestamp: int
    task_handle: str | None = None
    destination_arn: str | None = None
    max_number_of_messages_per_second: int | None = None
    failure_reason: str | None = None


@action
async def start_message_move_task(call: Call, request: StartTask) -> object:
    queue, queues = await _queue_in(call, "SourceArn", request.source_arn, Need.MANAGE), call.services.queues
    call.caller.require(Need.CLAIM, queue=queue)
    if not (origins := queues.dead_letters.sources(queue)):
        raise bad_value("SourceArn", "must be a queue that another's RedrivePolicy gives as its dead-letter queue.")
    destination = None
    if request.destination_arn:
        destination = await _queue_in(call, "DestinationArn", request.destination_arn, Need.SEND)
        if destination == queue or is_fifo(destination) != is_fifo(queue):
            raise bad_value("DestinationArn", "must be another queue of the same type: both FIFO, or both standard.")
        origins = []
    for origin in origins:
        call.caller.require(Need.SEND, queue=origin)
    if (rate := request.max_number_of_messages_per_second) is not None:
        check_range("MaxNumberOfMessagesPerSecond", rate, 1, MAX_PER_SECOND)

    counts, (id,) = (await queues.inspection.queue(queue)).counts, new_ids(call, request, 1)
    task = MoveTask(id, await queues.now(), counts.ready + counts.blocked, destination, origins, rate)
    await queues.move_tasks.begin(queue, task)
    return {"TaskHandle": _handle(queue, task)}


@action
async def list_message_move_tasks(call: Call, request: ListTasks) -> object:
    queue = await _queue_in(call, "SourceArn", request.source_arn, Need.READ)
    limit = check_range("MaxResults", request.max_results, 1, KEPT_TASKS)
    return {"Results": [_listed(call, queue, t) for t in (await call.services.queues.move_tasks.of(queue))[:limit]]}


@action
async def cancel_message_move_task(call: Call, request: CancelTask) -> object:
    id, _, queue = request.task_handle[:200].partition("@")
    call.caller.require(Need.MANAGE, queue=queue)
    try:
        task = await call.services.queues.move_tasks.cancel(queue, id)
    except NotFound as error:
        raise SqsError(ErrorType.ResourceNotFoundException, error.detail) from None
    return {"ApproximateNumberOfMessagesMoved": task.moved}


async def _queue_in(call: Call, parameter: str, arn: str, need: Need) -> str:
    if not (queue := name_in_arn(arn[:300])):
        raise bad_value(parameter, "must be a queue's ARN, as its attribute QueueArn gives it.")
    call.caller.require(need, queue=queue)
    if not await find(call, queue):
        raise SqsError(ErrorType.ResourceNotFoundException, f"The queue in `{parameter}` does not exist.")
    return queue


def _handle(queue: str, task: MoveTask) -> str:
    return f"{task.id}@{queue}"


def _listed(call: Call, queue: str, task: MoveTask) -> Listed:
    return Listed(
        status=task.status.name,
        source_arn=arn_of(call, queue),
        approximate_number_of_messages_moved=task.moved,
        approximate_number_of_messages_to_move=task.to_move,
        started_timestamp=task.started_at // 1000,
        task_handle=_handle(queue, task) if task.status is MoveStatus.RUNNING else None,
        destination_arn=task.destination and arn_of(call, task.destination),
        max_number_of_messages_per_second=task.per_second,
        failure_reason=task.failure,
    )
