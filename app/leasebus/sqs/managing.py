"""Creating, finding, changing, tagging, purging and deleting queues."""

import re
from collections.abc import Callable, Iterable, Mapping

from msgspec import field
from msgspec.structs import replace

from leasebus.api.access import Need
from leasebus.api.call import Call
from leasebus.model.fields import check_queue_name
from leasebus.model.sqs import SqsSettings
from leasebus.model.times import SECOND
from leasebus.queues import QueueRecord

from . import attributes
from .actions import Actions, OnQueue, Shape
from .addresses import arn_of, find, is_fifo, name_in_arn, no_queue, queue_at, url_of
from .errors import ErrorType, SqsError, bad_value, check_range

action = Actions()

MAX_TAGS = 50
_PAGE = 1000
_NAME = re.compile(r"[A-Za-z0-9_-]+(\.fifo)?")
_COUNTS = "ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible", "ApproximateNumberOfMessagesDelayed"
_READABLE = {"All", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp", *_COUNTS, *attributes.SETTABLE}


class CreateQueue(Shape):
    queue_name: str
    attributes: dict[str, str] | None = None
    tags: dict[str, str] | None = field(name="tags", default=None)


class GetQueueUrl(Shape):
    queue_name: str
    owner: str | None = field(name="QueueOwnerAWSAccountId", default=None)  # every account has the same queues


class Paged(Shape, kw_only=True):
    next_token: str | None = None
    max_results: int | None = None


class ListQueues(Paged):
    queue_name_prefix: str | None = None


class ListSources(Paged):
    queue_url: str


class GetAttributes(OnQueue):
    attribute_names: list[str] | None = None


class SetAttributes(OnQueue):
    attributes: dict[str, str]


class TagQueue(OnQueue):
    tags: dict[str, str]


class UntagQueue(OnQueue):
    tag_keys: list[str]


@action
async def create_queue(call: Call, request: CreateQueue) -> object:
    queue, queues = check_queue_name(request.queue_name, field="QueueName"), call.services.queues
    call.caller.require(Need.MANAGE, queue=queue)
    given, tags = attributes.check(queue, request.attributes or {}), _check_tags(request.tags or {})

    def check_same(record: QueueRecord) -> None:
        current = attributes.current(queue, record)
        if differing := [name for name, value in given.items() if current.get(name, "") != value]:
            raise SqsError(ErrorType.QueueNameExists, f"The queue exists, with another {' and '.join(differing)}.")

    if record := await find(call, queue):
        check_same(record)
        return {"QueueUrl": url_of(call, queue)}
    if not _NAME.fullmatch(queue) or is_fifo(queue) != ("FifoQueue" in given):
        raise bad_value("QueueName", "must be of A-Z a-z 0-9 _ -, and end in .fifo if and only if FifoQueue is true.")
    await _check_dead_letter_queue(call, queue, given)
    if (old := queues.catalog.by_name.get(queue)) and old.deleting_at:
        await _delete(call, queue)
    initial = {"VisibilityTimeout": attributes.DEFAULTS["VisibilityTimeout"], "RedrivePolicy": ""}
    changes, edit = attributes.as_changes(initial | given, await queues.now())

    def create(record: QueueRecord) -> QueueRecord:
        if record.sqs:  # another call has just made it
            check_same(record)
        return _retagged(edit(record), lambda old: old | tags)

    await queues.configure(queue, changes, create)
    return {"QueueUrl": url_of(call, queue)}


@action
async def get_queue_url(call: Call, request: GetQueueUrl) -> object:
    queue = request.queue_name[:100]
    if not _is_visible(call, queue):
        call.caller.require(Need.READ, queue=queue)
    if not await find(call, queue):
        raise no_queue(queue)
    return {"QueueUrl": url_of(call, queue)}


@action
async def list_queues(call: Call, request: ListQueues) -> object:
    queues = call.services.queues
    await queues.definitions.refresh()
    names = (name for name in queues.catalog.by_name if name.startswith(request.queue_name_prefix or ""))
    page = _page(call, request, "QueueUrls", filter(queues.catalog.is_open, names))
    return page if page["QueueUrls"] else None  # SQS leaves an empty list out


@action
async def list_dead_letter_source_queues(call: Call, request: ListSources) -> object:
    queue, _ = await queue_at(call, request.queue_url, Need.READ)
    return _page(call, request, "queueUrls", call.services.queues.dead_letters.sources(queue))


@action
async def get_queue_attributes(call: Call, request: GetAttributes) -> object:
    queue, record = await queue_at(call, request.queue_url, Need.READ)
    names, sqs = set(request.attribute_names or ()), record.sqs or SqsSettings()
    for name in names - _READABLE:
        raise SqsError(ErrorType.InvalidAttributeName, f"{name[:100]!r} is not an attribute of a queue.")
    values = attributes.current(queue, record) | {
        "QueueArn": arn_of(call, queue),
        "CreatedTimestamp": str(sqs.created_at // SECOND),
        "LastModifiedTimestamp": str(sqs.modified_at // SECOND),
    }
    if not names.isdisjoint({"All", *_COUNTS}):
        counts = (await call.services.queues.inspection.queue(queue)).counts
        values |= zip(_COUNTS, map(str, (counts.ready + counts.blocked, counts.leased, counts.delayed)), strict=True)
    chosen = {name: value for name, value in values.items() if "All" in names or name in names}
    return {"Attributes": chosen} if chosen else None


@action
async def set_queue_attributes(call: Call, request: SetAttributes) -> None:
    queue, _ = await queue_at(call, request.queue_url, Need.MANAGE)
    given, queues = attributes.check(queue, request.attributes), call.services.queues
    await _check_dead_letter_queue(call, queue, given)
    await queues.configure(queue, *attributes.as_changes(given, await queues.now()))


@action
async def tag_queue(call: Call, request: TagQueue) -> None:
    queue, _ = await queue_at(call, request.queue_url, Need.MANAGE)
    await call.services.queues.catalog.change(queue, lambda record: _retagged(record, lambda old: old | request.tags))


@action
async def untag_queue(call: Call, request: UntagQueue) -> None:
    queue, _ = await queue_at(call, request.queue_url, Need.MANAGE)
    unwanted = set(request.tag_keys)
    await call.services.queues.catalog.change(
        queue, lambda record: _retagged(record, lambda old: {key: old[key] for key in old if key not in unwanted})
    )


@action
async def list_queue_tags(call: Call, request: OnQueue) -> object:
    _, record = await queue_at(call, request.queue_url, Need.READ)
    return {"Tags": record.sqs.tags} if record.sqs and record.sqs.tags else None


@action
async def purge_queue(call: Call, request: OnQueue) -> None:
    queue, _ = await queue_at(call, request.queue_url, Need.MANAGE)
    await call.services.queues.repairs.purge(queue)


@action
async def delete_queue(call: Call, request: OnQueue) -> None:
    queue, _ = await queue_at(call, request.queue_url, Need.MANAGE)
    await _delete(call, queue)


async def _delete(call: Call, queue: str) -> None:
    queues = call.services.queues
    await queues.move_tasks.forget(queue)
    while (await queues.repairs.delete(queue, force=True)).more:
        pass


async def _check_dead_letter_queue(call: Call, queue: str, given: Mapping[str, str]) -> None:
    if not (policy := attributes.redrive_policy(given)):
        return
    target = (name_in_arn(policy.dead_letter_target_arn) or "")[:100]
    # Otherwise a key that may only manage a queue could have its messages brought to one that it may read.
    call.caller.require(Need.CLAIM, queue=queue)
    call.caller.require(Need.SEND, queue=target)
    record = await find(call, target)
    if record is None or target == queue:
        raise bad_value("RedrivePolicy", "must give the ARN of another queue, which exists.")
    if is_fifo(target) != is_fifo(queue):
        raise bad_value("RedrivePolicy", "must give a queue of the same type: both FIFO, or both standard.")
    if not attributes.takes_dead_letters(record, queue):
        raise bad_value("RedrivePolicy", f"gives {target!r}, whose RedriveAllowPolicy does not allow this queue.")


def _is_visible(call: Call, queue: str) -> bool:
    """A client must find a queue's URL before it can use any grant on it."""
    return any(call.caller.may(need, queue) for need in (Need.SEND, Need.CLAIM, Need.READ, Need.MANAGE))


def _page(call: Call, request: Paged, field: str, names: Iterable[str]) -> dict[str, object]:
    limit = _PAGE if request.max_results is None else check_range("MaxResults", request.max_results, 1, _PAGE)
    rest = sorted(name for name in names if name > (request.next_token or "") and _is_visible(call, name))
    page: dict[str, object] = {field: [url_of(call, name) for name in rest[:limit]]}
    if request.max_results and len(rest) > limit:
        page["NextToken"] = rest[limit - 1]
    return page


def _check_tags(tags: dict[str, str]) -> dict[str, str]:
    if len(tags) > MAX_TAGS or not all(0 < len(key) <= 128 and len(value) <= 256 for key, value in tags.items()):
        raise bad_value("Tags", f"are at most {MAX_TAGS} a queue, with keys of 1 to 128 characters and values to 256.")
    return tags


def _retagged(record: QueueRecord, edit: Callable[[dict[str, str]], dict[str, str]]) -> QueueRecord:
    sqs = record.sqs or SqsSettings()
    return replace(record, sqs=replace(sqs, tags=_check_tags(edit(sqs.tags))))
