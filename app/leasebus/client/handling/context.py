"""What is known of the message whose handler is running."""

import math
import os
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec import UNSET, Raw, UnsetType

from leasebus.model import raw_json
from leasebus.model.delivery import FollowUp
from leasebus.model.envelope import Envelope, Flow
from leasebus.model.errors import TooLarge
from leasebus.model.limits import MAX_BATCH_ITEMS, MAX_PROGRESS_BYTES, Limits

from ..envelopes import ANY_SIZE, check, encode, to_json
from .outcomes import Interrupted


class Metadata(dict[str, Any]):
    """A message's metadata, with the facts of its delivery as attributes."""

    __slots__ = ("attempt", "cancel_requested", "flow", "lease_lost", "operation_id", "progress", "queue", "sent_at")

    def __init__(self, values: dict[str, Any], operation_id: str, attempt: int = 1) -> None:
        super().__init__(values)
        self.operation_id = operation_id
        self.attempt = attempt
        self.queue: str | None = None
        self.sent_at: datetime | None = None
        self.flow: Flow | None = None
        self.lease_lost = False
        self.cancel_requested = False
        self.progress: Raw | UnsetType = UNSET  # the latest reported, as JSON

    def report_progress(self, progress: Any) -> None:
        """Have the message show any JSON up to 4 KiB. It does not block: the latest is sent about once a second."""
        if (written := to_json(progress, "progress")) is not UNSET:
            raw_json.checked(written, MAX_PROGRESS_BYTES, Limits().depth, "", "progress")
            self.progress = written

    def raise_if_cancelled(self) -> None:
        """Raise `Interrupted` if the message has been cancelled. A sync handler calls it where it can safely stop."""
        if self.cancel_requested:
            raise Interrupted("The message was cancelled.")

    @property
    def correlation_id(self) -> Any:
        """The id of the message that began the chain."""
        return self.get("correlation_id", self.operation_id)

    @property
    def causation_id(self) -> Any:
        """The id of the message whose handler sent this one, or None."""
        return self.get("causation_id")


@dataclass(slots=True, eq=False)
class Handling:
    """One message being handled, and what will go out with its ack."""

    handlers: object  # of the bus that it came through; what is sent on another bus goes out at once
    metadata: Metadata
    limits: Limits | None  # the service's, if they are known
    send: list[FollowUp] = field(default_factory=list)
    result: Raw | UnsetType = UNSET
    on_thread: bool = False  # a sync handler is running
    over: bool = False
    succeeded: bool = False
    stop_by: float = math.inf  # the monotonic time after which a handler that still runs is refusing to stop
    executing: set[Future[Any]] = field(default_factory=set)  # what it has handed to the loop's executor
    fanned: int = 0  # how many commands it has added to its flow, which numbers them
    pid: int = field(default_factory=os.getpid)
    _sizes: list[int] = field(default_factory=list)  # of the messages in `send`

    def attach(self, envelope: Envelope) -> bool:
        """Have a message go out with the ack. False if there is no ack left to take it, so it must be sent now."""
        if self.succeeded or self.pid != os.getpid():
            return False
        if self.over:
            raise RuntimeError(f"{envelope.name} was not sent: the handler behind it failed or was cut short.")
        if len(self.send) == MAX_BATCH_ITEMS:
            raise TooLarge(
                f"A handler can send at most {MAX_BATCH_ITEMS:,} messages with its ack. Have it send commands that "
                "each send a part, or in a flow use `bus.flows.fan_out`."
            )
        encoded, limits = encode(envelope), self.limits or ANY_SIZE
        follow_up = check(encoded, limits)
        del self._sizes[len(self.send) :]  # a call that failed took its messages back
        if sum(self._sizes) + len(encoded) > limits.body_bytes:
            raise TooLarge(f"What a handler sends with its ack must total at most {limits.body_bytes:,} bytes.")
        self._sizes.append(len(encoded))
        self.send.append(follow_up)
        return True

    def exit_if_forked(self, error: BaseException | None) -> None:
        """A process that the handler forked must end with the handler, or it would go on as a second worker."""
        if self.pid != os.getpid():
            status = error.code if isinstance(error, SystemExit) else error
            os._exit(status if isinstance(status, int) else status is not None)


handling: ContextVar[Handling | None] = ContextVar("leasebus_handling", default=None)
