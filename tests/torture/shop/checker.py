"""What the shop's tables must hold once everything has been worked off."""

from collections import Counter
from typing import NamedTuple

LOST = "a committed order has no entry"
DUPLICATED = "an order has several entries"
PHANTOM = "an order that was rolled back has an entry"
REORDERED = "a customer's orders were charged out of order"


class Violation(NamedTuple):
    rule: str
    detail: str

    def __str__(self):
        return f"{self.rule}: {self.detail}"


def check(orders, ledger):
    """`orders` are (id, customer, number), and `ledger` is (kind, order) in the order written."""
    placed = {id: (customer, number) for id, customer, number in orders}
    entries = Counter(map(tuple, ledger))
    for kind in "charge", "receipt":
        yield from (Violation(LOST, f"no {kind} for {id}") for id in placed if not entries[kind, id])
    for (kind, id), count in entries.items():
        if id not in placed:
            yield Violation(PHANTOM, f"a {kind} for {id}")
        elif count > 1:
            yield Violation(DUPLICATED, f"{count} of {kind} for {id}")

    latest = Counter()
    for customer, number in (placed[id] for kind, id in entries if kind == "charge" and id in placed):
        if number < latest[customer]:
            yield Violation(REORDERED, f"{customer}'s {number} after {latest[customer]}")
        latest[customer] = max(number, latest[customer])
