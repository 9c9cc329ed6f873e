"""The rule of flows. That for stranded messages covers a step which is never freed."""

from collections import defaultdict
from itertools import permutations

from .history import Violation

STARTED_EARLY = "no later step starts early"


def check_flows(messages, first_seen, may_leave):
    by_flow = defaultdict(list)
    for message in messages:
        if message.flow and message.stored:
            by_flow[message.flow["id"]].append((message, message.flow["step"], first_seen(message), may_leave(message)))
    for members in by_flow.values():
        for (lower, low, _, left), (higher, high, seen, _) in permutations(members, 2):
            # A message that was stored first was free before the lower one came, and stays free.
            if low < high and seen < left and (lower.send is higher.send or lower.send.accepted < higher.send.began):
                yield Violation(STARTED_EARLY, "it was delivered before a lower step had ended", (higher, lower))
