"""Every way a call can be refused. The `code` is the same in an HTTP body and on an exception."""

from typing import ClassVar


class LeasebusError(Exception):
    """A refusal. `detail` names the cause and the remedy, and `field` the part of the request at fault."""

    status: ClassVar[int]
    code: ClassVar[str]

    def __init__(self, detail: str, *, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field or None


class MalformedBody(LeasebusError):
    """The body is not UTF-8 JSON."""

    status, code = 400, "malformed_body"


class Unauthorized(LeasebusError):
    """The key is missing or unknown."""

    status, code = 401, "unauthorized"


class Forbidden(LeasebusError):
    """The caller may not do this."""

    status, code = 403, "forbidden"


class NotFound(LeasebusError):
    """There is no such thing."""

    status, code = 404, "not_found"


class MethodNotAllowed(LeasebusError):
    """The path does not take this method."""

    status, code = 405, "method_not_allowed"


class OperationConflict(LeasebusError):
    """The `operation_id` already names a different message."""

    status, code = 409, "operation_conflict"


class LeaseLost(LeasebusError):
    """The message has been claimed again, redriven, cancelled or removed."""

    status, code = 409, "lease_lost"


class AlreadySettled(LeasebusError):
    """The receipt has settled its delivery with another action."""

    status, code = 409, "already_settled"


class QueueNotEmpty(LeasebusError):
    """The queue holds unfinished or failed messages."""

    status, code = 409, "queue_not_empty"


class WrongState(LeasebusError):
    """The message or the schedule is not in a state that allows this."""

    status, code = 409, "wrong_state"


class TooLarge(LeasebusError):
    """The request is past a size limit."""

    status, code = 413, "too_large"


class InvalidRequest(LeasebusError):
    """A field is missing, unknown or out of range."""

    status, code = 422, "invalid_request"


class InternalError(LeasebusError):
    """The call met a fault in Leasebus, which its log describes. Repeating it is safe, but unlikely to help."""

    status, code = 500, "internal_error"


class Unavailable(LeasebusError):
    """The service or its database cannot answer now. A write may have happened; repeating it is safe."""

    status, code = 503, "unavailable"


class StartupError(Exception):
    """The service cannot start as configured. The text says what to change."""


def join_path(parent: str, field: str) -> str:
    """The path of a field, such as `messages[3].name`."""
    return f"{parent}.{field}" if parent and field else parent or field


def invalid(parent: str, field: str, complaint: str) -> InvalidRequest:
    path = join_path(parent, field)
    return InvalidRequest(f"`{path}` {complaint}", field=path)
