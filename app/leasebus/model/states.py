"""What a message is, where it stands, and what a worker can do with it."""

from enum import StrEnum


class Kind(StrEnum):
    """What a message asks of its handlers."""

    COMMAND = "command"
    EVENT = "event"
    QUERY = "query"


class State(StrEnum):
    """Where a message stands. A `blocked` one is behind the head of its group, or an earlier step of its flow."""

    DELAYED = "delayed"
    READY = "ready"
    BLOCKED = "blocked"
    LEASED = "leased"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINISHED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED})


class Cause(StrEnum):
    """Why a message failed."""

    REJECTED = "rejected"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    EXPIRED = "expired"


class AttemptCause(StrEnum):
    """How an attempt went wrong."""

    REJECTED = "rejected"
    RETRIED = "retried"
    LEASE_LAPSED = "lease_lapsed"


class Action(StrEnum):
    """What a receipt can do."""

    ACK = "ack"
    REJECT = "reject"
    RETRY = "retry"
    RELEASE = "release"
    EXTEND = "extend"
