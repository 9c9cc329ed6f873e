"""How an action is declared, and what the batch actions share."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from msgspec import Struct

from .errors import ErrorType, SqsError

MAX_ENTRIES = 10

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")


class Shape(Struct, kw_only=True, rename="pascal", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A request or an answer, as SQS's service model has it."""


class OnQueue(Shape):
    queue_url: str


class Action(NamedTuple):
    operation: str  # in the metrics
    decoder: msgspec.json.Decoder[Any]
    handler: Callable[..., Awaitable[Any]]


class Actions(dict[bytes, Action]):
    """The actions of one subject, by their `X-Amz-Target`."""

    def __call__(self, handler: Handler) -> Handler:
        """A handler is named after its action, takes the `Call` and a `request`, and returns the answer, if any."""
        name = handler.__name__.title().replace("_", "")
        decoder = msgspec.json.Decoder(get_type_hints(handler)["request"])
        self[f"AmazonSQS.{name}".encode()] = Action(f"sqs{name}", decoder, handler)
        return handler


def check_entry_ids(ids: Sequence[str]) -> None:
    if not ids:
        raise SqsError(ErrorType.EmptyBatchRequest, "A batch needs at least one entry.")
    if len(ids) > MAX_ENTRIES:
        raise SqsError(
            ErrorType.TooManyEntriesInBatchRequest, f"A batch has at most {MAX_ENTRIES} entries, not {len(ids)}."
        )
    if not all(map(_ENTRY_ID.fullmatch, ids)):
        raise SqsError(ErrorType.InvalidBatchEntryId, "An entry's `Id` must be 1 to 80 of A-Z a-z 0-9 _ -.")
    if len(set(ids)) < len(ids):
        raise SqsError(ErrorType.BatchEntryIdsNotDistinct, "Two entries have the same `Id`.")


def batch_answer(ids: Sequence[str], outcomes: Sequence[object]) -> dict[str, list[object]]:
    """An outcome is an SqsError, or the entry's result, or None for a result that has only its id."""
    successful: list[object] = []
    failed: list[object] = []
    for id, outcome in zip(ids, outcomes, strict=True):
        if isinstance(outcome, SqsError):
            failed.append({"Id": id, "SenderFault": True, "Code": outcome.type.code, "Message": outcome.message})
        else:
            successful.append(outcome or {"Id": id})
    return {"Successful": successful, "Failed": failed}
