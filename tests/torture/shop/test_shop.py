"""A short run with each kind of kill once, and proof that the checker can fail."""

import pytest

from .checker import DUPLICATED, LOST, PHANTOM, REORDERED, check
from .trial import torture


async def test_each_committed_order_is_charged_once_and_in_order_under_faults(database, tmp_path):
    tally, violations, log = await torture(database, tmp_path, seed=1, orders=100, rounds=1, kills_only=True)
    print(log)  # shown on a failure

    assert not violations, "\n".join(map(str, violations[:5]))
    assert tally["orders"] >= 100


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("bug", "rule"), [("send_outside_the_transaction", PHANTOM), ("forget_what_was_handled", DUPLICATED)]
)
async def test_a_bug_at_either_end_is_caught(database, tmp_path, bug, rule):
    _, violations, _ = await torture(database, tmp_path, seed=1, orders=150, rounds=0, bug=bug)

    assert {violation.rule for violation in violations} == {rule}


def test_a_lost_entry_and_a_reordered_group_are_caught():
    orders = [("a", "ann", 1), ("b", "ann", 2), ("c", "bob", 1)]
    receipts = [("receipt", id) for id in "cba"]

    def rules(charged):
        return [violation.rule for violation in check(orders, [("charge", id) for id in charged] + receipts)]

    assert (rules("cab"), rules("ab"), rules("bac")) == ([], [LOST], [REORDERED])
