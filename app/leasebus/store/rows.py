"""Rows as objects, and every change of state as a pure function of a row and the time."""

from msgspec import Struct

from leasebus.model.envelope import PreparedMessage
from leasebus.model.queue import QueueSettings
from leasebus.model.states import AttemptCause, Cause, State
from leasebus.model.times import SECOND

from . import lanes

KEPT_ERRORS = 5
RESULT_SLOT = 0
TRANSIENT_RETENTION = 600 * SECOND

# One more than is shown: a late settlement takes back the lapse that was noted for it.
_ERROR_SLOTS = KEPT_ERRORS + 1


class Note(Struct, gc=False):
    """A row of `notes`."""

    message_id: int
    slot: int
    number: int
    attempt: int
    at: int
    cause: str | None
    body: bytes

    @classmethod
    def result(cls, message_id: int, result: bytes) -> "Note":
        return cls(message_id, RESULT_SLOT, 0, 0, 0, None, result)

    @classmethod
    def error(cls, message_id: int, number: int, attempt: int, at: int, cause: AttemptCause, reason: bytes) -> "Note":
        return cls(message_id, 1 + number % _ERROR_SLOTS, number, attempt, at, cause, reason)


class StateRow(Struct, gc=False):
    """A row of `states`."""

    id: int
    lane: int
    at: int
    ttl: int | None
    expires_at: int | None
    dies_at: int | None
    token: int | None
    lease: int | None
    claim_key: int | None
    size: int
    attempt: int
    max_attempts: int | None
    errors: int
    priority: int
    transient: bool
    settled_by: str | None
    cause: str | None
    group_key: bytes | None

    @classmethod
    def new(cls, draft: PreparedMessage, lane: int, due: int, group_key: bytes | None = None) -> "StateRow":
        """A row that has no id yet."""
        expires_at = draft.ttl and due + draft.ttl
        return cls(
            0, lane, due, draft.ttl, expires_at, expires_at, None, None, None,
            draft.size, 0, draft.max_attempts, 0, draft.priority, draft.transient, None, None, group_key,
        )  # fmt: skip

    @property
    def queue_id(self) -> int:
        return self.lane // lanes.WIDTH

    @property
    def place(self) -> int:
        return self.lane % lanes.WIDTH

    @property
    def finished(self) -> bool:
        return self.place > lanes.BLOCKED

    def overdue(self, now: int) -> bool:
        """It has failed by the clock, and maintenance has yet to record that."""
        return self.dies_at is not None and self.dies_at <= now and not self.finished

    def state(self, now: int) -> State:
        return State.FAILED if self.overdue(now) else lanes.state(self.lane, self.at, now)

    def out_of_attempts(self, settings: QueueSettings) -> bool:
        return self.attempt >= (self.max_attempts or settings.max_attempts)

    def wait_until(self, due: int) -> None:
        self._move(lanes.waiting(self.priority), due, self.expires_at)
        self.claim_key = None

    def lease_until(self, end: int, settings: QueueSettings) -> None:
        # A TTL never cuts a lease short.
        dies_at = None if self.expires_at is None else max(self.expires_at, end)
        self._move(lanes.leased(self.priority), end, end if self.out_of_attempts(settings) else dies_at)

    def finish(self, place: int, now: int, cause: Cause | None = None) -> None:
        self._move(place, now, now + TRANSIENT_RETENTION if self.transient else None)
        self.cause = cause
        self.claim_key = None
        if place != lanes.FAILED:
            self.group_key = None

    def cancel(self, now: int) -> None:
        self.finish(lanes.CANCELLED, now)
        self.token = None

    def redrive(self, now: int) -> None:
        """A grouped message comes back blocked, until it is found to be its group's head."""
        self.expires_at = None if self.ttl is None else now + self.ttl
        self._move(lanes.BLOCKED if self.group_key else lanes.waiting(self.priority), now, self.expires_at)
        self.attempt = 0
        self.token = None

    def die(self, settings: QueueSettings) -> Note | None:
        """Fail an overdue message as of the moment it died, and note the lease that lapsed, if one did."""
        assert self.dies_at is not None
        lapse = self.note(self.at, AttemptCause.LEASE_LAPSED) if self.place in lanes.LEASED else None
        expired = self.expires_at is not None and self.expires_at <= self.dies_at
        if lapse and (not expired or self.out_of_attempts(settings)):
            self.finish(lanes.FAILED, self.dies_at, Cause.ATTEMPTS_EXHAUSTED)
        else:
            self.finish(lanes.FAILED, self.dies_at, Cause.EXPIRED)
        return lapse

    def note(self, at: int, cause: AttemptCause, reason: bytes = b"") -> Note:
        self.errors += 1
        return Note.error(self.id, self.errors, self.attempt, at, cause, reason)

    def _move(self, place: int, at: int, dies_at: int | None) -> None:
        self.lane += place - self.place
        self.at = at
        self.dies_at = dies_at
        self.cause = None
