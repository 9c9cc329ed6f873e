"""The Python SDK. Importing it loads no server code."""

from leasebus.model.delivery import Delivery
from leasebus.model.envelope import Debounce, Envelope, Flow
from leasebus.model.errors import (
    AlreadySettled,
    Forbidden,
    InternalError,
    InvalidRequest,
    LeasebusError,
    LeaseLost,
    MalformedBody,
    NotFound,
    OperationConflict,
    QueueNotEmpty,
    TooLarge,
    Unauthorized,
    Unavailable,
    WrongState,
)
from leasebus.model.keys import KeyExists
from leasebus.model.states import Cause, Kind, State

from .bus.asgi import BusMiddleware
from .bus.bus import Bus
from .bus.buses import Dispatched
from .bus.handlers import CallNext, retry_on
from .bus.messages import Returns, command, event, query
from .clients import AsyncClient, Client
from .envelopes import envelope, from_json
from .errors import MessageFailed, UnexpectedAnswer
from .handling.context import Metadata
from .handling.dependencies import Depends
from .handling.handler import Call
from .handling.outcomes import Interrupted, Reject, Retry, Snooze
from .transactional.inbox import inbox
from .worker import Worker

__all__ = [
    "AlreadySettled",
    "AsyncClient",
    "Bus",
    "BusMiddleware",
    "Call",
    "CallNext",
    "Cause",
    "Client",
    "Debounce",
    "Delivery",
    "Depends",
    "Dispatched",
    "Envelope",
    "Flow",
    "Forbidden",
    "InternalError",
    "Interrupted",
    "InvalidRequest",
    "KeyExists",
    "Kind",
    "LeaseLost",
    "LeasebusError",
    "MalformedBody",
    "MessageFailed",
    "Metadata",
    "NotFound",
    "OperationConflict",
    "QueueNotEmpty",
    "Reject",
    "Retry",
    "Returns",
    "Snooze",
    "State",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnexpectedAnswer",
    "Worker",
    "WrongState",
    "command",
    "envelope",
    "event",
    "from_json",
    "inbox",
    "query",
    "retry_on",
]
