"""Queues' URLs and ARNs, and finding the queue that one names."""

from urllib.parse import quote

from leasebus.api.access import Need
from leasebus.api.call import Call
from leasebus.model.errors import NotFound
from leasebus.queues import QueueRecord

from .errors import ErrorType, SqsError

PATH = "/sqs"
ACCOUNT = "000000000000"

_DEFAULT_REGION = "us-east-1"


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")


def url_of(call: Call, queue: str) -> str:
    """At the address that this client used, since some clients send their next request there."""
    forwarded = call.headers.get(b"x-forwarded-proto", b"").startswith(b"https")
    scheme, host = "https" if forwarded else call.scope["scheme"], call.headers.get(b"host", b"").decode("latin-1")
    return f"{scheme}://{host}{quote(call.scope.get('root_path', '').rstrip('/'))}{PATH}/{ACCOUNT}/{queue}"


def arn_of(call: Call, queue: str) -> str:
    """In the region that the client signed for. Every region has the same queues."""
    credential = call.headers.get(b"authorization", b"").decode("latin-1").split("/")
    return f"arn:aws:sqs:{credential[2] if len(credential) > 4 else _DEFAULT_REGION}:{ACCOUNT}:{queue}"


def name_in_arn(arn: str) -> str | None:
    match arn.split(":", 5):
        case ["arn", _, "sqs", _, _, name]:
            return name
    return None


async def queue_at(call: Call, url: str, need: Need) -> tuple[str, QueueRecord]:
    """Only the URL's last part counts, so one that a client has built from a prefix of its own will do."""
    queue = url.removesuffix("/").rpartition("/")[2][:100]
    if not queue:
        raise SqsError(ErrorType.InvalidAddress, "`QueueUrl` names no queue. Use the URL that GetQueueUrl gives.")
    call.caller.require(need, queue=queue)
    catalog = call.services.queues.catalog
    if catalog.is_open(queue) or await find(call, queue):
        return queue, catalog.by_name[queue]
    raise no_queue(queue)


async def find(call: Call, queue: str) -> QueueRecord | None:
    queues = call.services.queues
    try:
        record = await queues.inspection.record(queue)
    except NotFound:
        return None
    return None if record.deleting_at else record


def no_queue(queue: str) -> SqsError:
    # Some clients look for these first words.
    return SqsError(
        ErrorType.QueueDoesNotExist, f"The specified queue does not exist. Create {queue[:100]!r} first; case matters."
    )
