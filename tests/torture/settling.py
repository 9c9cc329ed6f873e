"""Receipt actions that share a request, and their record in the history."""

from .checker import ANSWER
from .history import DONE, Try

REFUSALS = ("lease_lost", "already_settled")


class Settling:
    def __init__(self, history, actions):
        """`actions` are pairs of a lease and an action."""
        self._history = history
        self._actions = actions
        self._tries = []
        self.items = []
        for lease, action in actions:
            if action == "ack" and lease.ack_body is None:
                lease.ack_body = {}
            self.items.append(
                {"receipt": lease.receipt, "action": action} | (lease.ack_body if action == "ack" else {})
            )

    def begin(self, now):
        """Call before each try of the request."""
        self._tries = [Try(action, now) for _, action in self._actions]
        for (lease, action), each in zip(self._actions, self._tries, strict=True):
            lease.tries.append(each)
            if lease.follow_up and action == "ack":
                lease.follow_up.tries.append(each)

    def end(self, now, results):
        for (lease, action), each, result in zip(self._actions, self._tries, results, strict=True):
            each.ended, each.outcome = now, result.code or DONE
            if result.lease_expires_at:
                lease.expires = max(lease.expires, result.lease_expires_at.timestamp())
            if result.code and result.code not in REFUSALS:
                self._history.object(ANSWER, f"`{action}` was refused with {result.code}", lease.message)
            sending = action == "ack" and lease.follow_up
            self._history.count(result.code or ("ack-and-send" if sending else action))
