"""Refusals in SQS's terms. An SDK picks its exception by the type, and shows the older query protocol's code."""

from enum import Enum

from leasebus.model import errors
from leasebus.model.errors import LeasebusError

_LEGACY = "AWS.SimpleQueueService."


class ErrorType(Enum):
    """Each with its status and its code."""

    AccessDeniedException = 403, "AccessDenied"
    BatchEntryIdsNotDistinct = 400, _LEGACY + "BatchEntryIdsNotDistinct"
    BatchRequestTooLong = 400, _LEGACY + "BatchRequestTooLong"
    EmptyBatchRequest = 400, _LEGACY + "EmptyBatchRequest"
    IncompleteSignature = 400, "IncompleteSignature"
    InternalFailure = 500, "InternalFailure"
    InvalidAction = 400, "InvalidAction"
    InvalidAddress = 404, "InvalidAddress"
    InvalidAttributeName = 400, "InvalidAttributeName"
    InvalidAttributeValue = 400, "InvalidAttributeValue"
    InvalidBatchEntryId = 400, _LEGACY + "InvalidBatchEntryId"
    InvalidClientTokenId = 403, "InvalidClientTokenId"
    InvalidMessageContents = 400, "InvalidMessageContents"
    InvalidParameterValueException = 400, "InvalidParameterValue"
    MessageNotInflight = 400, _LEGACY + "MessageNotInflight"
    MissingAuthenticationToken = 403, "MissingAuthenticationToken"
    MissingRequiredParameterException = 400, "MissingParameter"
    QueueDoesNotExist = 400, _LEGACY + "NonExistentQueue"
    QueueNameExists = 400, "QueueAlreadyExists"
    ReceiptHandleIsInvalid = 404, "ReceiptHandleIsInvalid"
    RequestExpired = 400, "RequestExpired"
    ResourceNotFoundException = 404, "ResourceNotFoundException"
    ServiceUnavailable = 503, "ServiceUnavailable"
    SignatureDoesNotMatch = 403, "SignatureDoesNotMatch"
    TooManyEntriesInBatchRequest = 400, _LEGACY + "TooManyEntriesInBatchRequest"
    UnsupportedOperation = 400, _LEGACY + "UnsupportedOperation"

    def __init__(self, status: int, code: str) -> None:
        self.status = status
        self.code = code


class SqsError(Exception):
    def __init__(self, type: ErrorType, message: str) -> None:
        super().__init__(message)
        self.type = type
        self.message = message


_TYPES: dict[type[LeasebusError], ErrorType] = {
    errors.Unauthorized: ErrorType.InvalidClientTokenId,
    errors.Forbidden: ErrorType.AccessDeniedException,
    errors.NotFound: ErrorType.QueueDoesNotExist,
    errors.InternalError: ErrorType.InternalFailure,
    errors.Unavailable: ErrorType.ServiceUnavailable,
}


def translate(error: LeasebusError) -> SqsError:
    if error.detail.endswith("` is required."):
        return missing(error.field or "")
    types = (type for kind, type in _TYPES.items() if isinstance(error, kind))
    return SqsError(next(types, ErrorType.InvalidParameterValueException), error.detail)


def bad_value(parameter: str, complaint: str) -> SqsError:
    return SqsError(ErrorType.InvalidParameterValueException, f"`{parameter}` {complaint}")


def missing(parameter: str) -> SqsError:
    return SqsError(ErrorType.MissingRequiredParameterException, f"The request must contain the parameter {parameter}.")


def check_range(parameter: str, value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        raise bad_value(parameter, f"must be from {low} to {high}.")
    return value
