"""Telling which messages may take their worker down with them."""

from leasebus.model.delivery import Delivery

from .jobs import Job

_REMEMBERED = 10_000


def patience(strikes: int) -> float:
    """How long other work waits for a suspect, in seconds.

    Workers die for many reasons, so a first strike buys only a short time alone: long jobs would otherwise run one by
    one after every lost machine.
    """
    return 5 if strikes == 1 else 900


class Suspects:
    """A lapsed lease is a strike against a message: it is the only trace that a dead machine leaves."""

    def __init__(self) -> None:
        self._corrections: dict[tuple[str, str], int] = {}  # by queue and id, what this worker has seen for itself

    def strikes(self, delivery: Delivery) -> int:
        correction = self._corrections.get((delivery.queue, delivery.operation_id), 0)
        return max((delivery.lapses or 0) + correction, 0)

    def observe(self, job: Job) -> None:
        """A message that killed a process gains a strike. One that ran and did not loses all of them."""
        if not job.started_at:
            return
        key = job.delivery.queue, job.delivery.operation_id
        self._corrections.pop(key, None)
        if correction := 1 if job.blame else -(job.delivery.lapses or 0):
            self._corrections[key] = correction
            if len(self._corrections) > _REMEMBERED:
                del self._corrections[next(iter(self._corrections))]
