"""The rules of limits and debounce. Those for stranded messages cover tenants' turns too."""

from collections import defaultdict
from itertools import pairwise

from .history import Violation

OVER_LIMIT = "no limit is ever passed"
LEAKED = "no slot leaks"
DEBOUNCED = "of a burst with one debounce key, the last runs and no other"

LIMITED = "audit"
LIMITS = {
    "max_leased": 150,
    "per_second": 4_000,
    "burst": 120,
    "per_tenant": {"max_leased": 60, "per_second": 2_000, "burst": 50},
}
# The clients switch between the two. Neither allows more than LIMITS, so that holds throughout.
TIGHTER = LIMITS | {"max_leased": 100, "per_tenant": LIMITS["per_tenant"] | {"max_leased": 40, "per_second": 1_000}}
TENANTS = (None, "big", "big", "big", "small", "other")
DEBOUNCE_SECONDS = 0.1

_TICK = 0.001


def check_limits(messages, surely_live_until):
    by_tenant = defaultdict(list)
    for message in messages:
        if message.queue == LIMITED:
            by_tenant[message.tenant] += message.leases
    scopes = [(f"the tenant {tenant}", leases, LIMITS["per_tenant"]) for tenant, leases in by_tenant.items()]
    for scope, leases, limit in [
        *scopes,
        ("the queue", [each for some in by_tenant.values() for each in some], LIMITS),
    ]:
        leases.sort(key=lambda lease: lease.began)
        live, tokens, last = [], limit["burst"], 0
        for lease in leases:
            live = [end for end in live if end - _TICK > lease.began] + [surely_live_until(lease)]
            tokens = min(limit["burst"], tokens + (lease.began - last) * limit["per_second"]) - 1
            last = lease.began
            if len(live) > limit["max_leased"] or tokens < -0.1:  # the tenth is for rounding
                yield Violation(OVER_LIMIT, f"{scope} had {len(live)} leases and {tokens:.1f} tokens", (lease.message,))
                break


def check_debounce(messages):
    by_key = defaultdict(dict)
    for message in messages:
        if message.stored and (message.debounce_key or message.stored.superseded_by):
            by_key[message.queue, message.debounce_key][message.operation_id] = message
    for (_, key), run in by_key.items():
        for message in run.values():
            if (name := message.stored.superseded_by) is None:
                continue
            message.successor = later = run.get(name) if key else None
            if not later or later.stored.sent_at < message.stored.sent_at or _is_behind(message, later, run):
                yield Violation(DEBOUNCED, "it was superseded, and not by a later send of its key", (message,))
            elif message.leases:
                yield Violation(DEBOUNCED, "it was superseded although it had been delivered", (message,))
        for earlier, later in pairwise(sorted(run.values(), key=lambda each: each.stored.sent_at)):
            if earlier.leases and 0 < (later.stored.sent_at - earlier.stored.sent_at).total_seconds() < earlier.delay:
                yield Violation(DEBOUNCED, "it ran although its key was sent again before it was due", (earlier, later))


def _is_behind(message, later, run):
    """Whether following the successors of `later` leads back, so that none of them runs."""
    for _ in run:
        later = later and run.get(later.stored.superseded_by)
        if later is message:
            return True
    return False
