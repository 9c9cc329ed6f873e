"""The workers that the service has heard from, and what they hold."""

from typing import Annotated

from . import fields
from .fields import Answer, doc

LATELY_SECONDS = 300
SHOWN_MESSAGES = 20


class HeldMessage(Answer):
    """A message under a worker's lease."""

    queue: fields.QueueName
    operation_id: fields.OperationId
    name: fields.MessageName
    lease_expires_at: fields.Time
    claimed_at: fields.Time | None = None
    cancel_requested: fields.CancelRequested | None = None


class WorkerStatus(Answer):
    """A worker, as far as the queues that the caller may read go."""

    name: fields.Worker
    last_seen_at: Annotated[fields.Time, doc("When it last claimed, extended a lease, or was waiting in a claim.")]
    queues: Annotated[list[fields.QueueName], doc("Those that it claims from, whether or not they exist.")]
    leased: Annotated[int, doc("How many messages it holds.")]
    messages: Annotated[list[HeldMessage], doc(f"Up to {SHOWN_MESSAGES} of them, the longest held first.")]


class WorkerList(Answer):
    """Workers in the order of their names."""

    workers: list[WorkerStatus]
    exact: Annotated[bool, doc("If false, there was too much to read: workers or their messages are missing.")]
