"""What a handler raises to say what should become of its message."""

from datetime import timedelta
from typing import SupportsFloat

from leasebus.model.limits import MAX_DELAY_SECONDS

Duration = SupportsFloat | timedelta


def as_seconds(duration: Duration, name: str) -> float:
    """A computed duration may already have run out, so one below zero counts as zero."""
    if not isinstance(duration, timedelta | SupportsFloat):
        raise TypeError(f"`{name}` must be a number of seconds or a timedelta, not {type(duration).__name__}.")
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if not seconds <= MAX_DELAY_SECONDS:  # also true of NaN
        raise ValueError(f"`{name}` must be at most {MAX_DELAY_SECONDS} seconds, ten years, and is {seconds}.")
    return max(seconds, 0)


class Retry(Exception):
    """Have the message delivered again, after the delay or the queue's backoff, if it has attempts left."""

    delay_seconds: float | None = None

    def __init__(self, reason: str = "", *, delay_seconds: Duration | None = None) -> None:
        super().__init__(reason)
        self.delay_seconds = None if delay_seconds is None else as_seconds(delay_seconds, "delay_seconds")


class NoHandler(Retry):
    """A newer worker may know the message."""


class Reject(Exception):
    """Fail the message now. It is not delivered again unless someone redrives it."""


class Snooze(Exception):
    """Have the message delivered again after this long, without spending an attempt."""

    def __init__(self, seconds: Duration) -> None:
        self.seconds = as_seconds(seconds, "seconds")
        super().__init__(self.seconds)


class Interrupted(BaseException):
    """Raised inside a sync handler that is being stopped, and by `Metadata.raise_if_cancelled`.

    Like `asyncio.CancelledError`, it is not an `Exception`, so that `except Exception` lets it through.
    """
