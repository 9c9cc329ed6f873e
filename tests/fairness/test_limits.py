"""A queue's limits, and each tenant's."""

import pytest

from tests.support.api import answer, envelope, ids, invalid, problem
from tests.support.sql import execute
from tests.support.waiting import soon

HOURLY = 1 / 3600


@pytest.fixture(params=["the queue", "a tenant", "those without a tenant"])
async def limited(request, queue):
    """The queue, with `limit` setting the limits of one kind of scope, to which everything sent belongs."""
    scope, send, fill = request.param, queue.send, queue.fill
    fields = {"tenant": "acme"} if scope == "a tenant" else {}
    queue.limit = lambda **limit: queue.configure(limits=limit if scope == "the queue" else {"per_tenant": limit})
    queue.send = lambda *arguments, **more: send(*arguments, **fields, **more)
    queue.fill = lambda *arguments, **more: fill(*arguments, **fields, **more)
    queue.prefix = "" if scope == "the queue" else "per_tenant."
    return queue


async def test_max_leased_holds_and_any_settlement_frees_a_slot(limited, park):
    await limited.limit(max_leased=2)
    sent = await limited.fill(7)
    held = await limited.claim(10)
    assert ids(held) == sent[:2]
    assert (await limited.describe())["held_by"] == limited.prefix + "max_leased"

    for action, body in (
        ("ack", {}),
        ("reject", {}),
        ("retry", {"delay_seconds": 99}),
        ("release", {"delay_seconds": 99}),
    ):
        claim = await park(limited, 10)
        answer(await limited.act(held.pop(0), action, **body), 204)
        [delivery] = await soon(claim)
        assert delivery["attempt"] == 1
        held.append(delivery)

    claim = await park(limited, 10)
    await limited.repair("erase", operation_ids=ids(held[:1]))
    assert ids(await soon(claim)) == sent[-1:]


async def test_a_lapse_frees_its_slot_and_cannot_be_extended_back(limited, clock):
    await limited.limit(max_leased=1)
    await limited.send("last try", max_attempts=1)
    await limited.send("next")
    lapsed = await limited.claim_one()
    await limited.extend(lapsed)

    clock.advance(301)

    assert ids(await limited.claim(10)) == ["next"]
    problem(await limited.act(lapsed, "extend"), 409, "lease_lost")
    await limited.ack(lapsed)
    assert await limited.counts() == {"completed": 1, "leased": 1}


async def test_a_waiting_claim_gets_the_slot_of_a_lease_that_runs_out(limited):
    await limited.limit(max_leased=1)
    await limited.send(max_attempts=1)
    await limited.send("next")
    await limited.claim_one(lease_seconds=0.3)

    assert ids(await soon(limited.claim(wait_seconds=60))) == ["next"]


async def test_a_rate_allows_its_burst_and_then_its_pace(limited, clock):
    await limited.limit(per_second=HOURLY, burst=3)
    await limited.fill(20)

    async def take():
        deliveries = await limited.claim(10)
        await limited.act_on_all(deliveries, "ack")
        return len(deliveries)

    assert [await take(), await take()] == [3, 0]
    assert (await limited.describe())["held_by"] == limited.prefix + "per_second"
    for hours, expected in (0.9, 0), (0.2, 1), (2, 2), (100, 3):
        clock.advance(hours * 3600)
        assert await take() == expected


async def test_a_waiting_claim_is_woken_when_the_rate_allows_and_does_not_poll(limited, service):
    await limited.limit(per_second=3)
    await limited.fill(3)
    batches = []
    service.queues.writer.on_batch = lambda kind, *_: batches.append(kind)

    for _ in range(3):
        assert len(await soon(limited.claim(10, wait_seconds=60))) == 1

    assert len(batches) <= 8


async def test_a_redelivery_counts_against_the_rate(limited, clock):
    await limited.limit(per_second=HOURLY)
    await limited.deliver("a")

    clock.advance(301)
    assert await limited.claim() == []
    clock.advance(3600)

    again = await limited.claim_one()
    assert (again["attempt"], again["lapses"]) == (2, 1)
    assert [error["cause"] for error in (await limited.message("a"))["errors"]] == ["lease_lapsed"]


async def test_a_change_of_limits_counts_what_is_out_and_frees_what_was_held(limited, park):
    await limited.fill(9)
    await limited.claim(3)

    await limited.limit(max_leased=4, per_second=HOURLY, burst=2)
    assert len(await limited.claim(10)) == 1
    await limited.limit(per_second=HOURLY, burst=2)
    assert len(await limited.claim(10)) == 1

    claim = await park(limited, 10)
    await limited.configure(limits={})
    assert len(await soon(claim)) == 4
    assert "held_by" not in await limited.describe()


async def test_a_held_message_still_expires_and_spends_no_attempt(limited, clock):
    await limited.limit(per_second=HOURLY)
    await limited.deliver()
    await limited.send("held", ttl_seconds=60)
    assert await limited.claim() == []

    clock.advance(61)

    message = await limited.message("held")
    assert (message["error"]["cause"], message["attempt"]) == ("expired", 0)


async def test_a_tenant_at_its_limit_holds_up_no_other(queue, clock):
    await queue.configure(limits={"per_tenant": {"per_second": HOURLY, "burst": 3}})
    for tenant in "big", None:
        await queue.fill(30, tenant=tenant, priority=9)
    assert len(await queue.claim(100)) == 6
    clock.advance(301)  # their lapsed leases now stand first

    await queue.send("small", tenant="small", priority=0)

    assert ids(await queue.claim()) == ["small"]


async def test_both_kinds_of_limit_hold_together(queue):
    await queue.configure(limits={"max_leased": 5, "per_tenant": {"max_leased": 2}})
    await queue.send_batch(envelope(tenant=tenant) for tenant in "aaabbbccc")

    tenants = [delivery["tenant"] for delivery in await queue.claim(100)]

    assert sorted(map(tenants.count, "abc")) == [1, 2, 2]


async def test_budgets_that_are_no_longer_needed_are_removed(queue, clock, maintenance, database_url):
    await queue.configure(limits={"per_tenant": {"max_leased": 1}}, lease_seconds=3600)
    await queue.ack(await queue.deliver(tenant="done"))
    await queue.deliver(tenant="busy")
    await queue.send(tenant="busy")

    clock.advance(600)
    await maintenance()

    assert await execute(database_url, "SELECT count(*) FROM leasebus_budgets") == [(1,)]
    assert await queue.claim() == []


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("limits", "field"),
    [
        ({"per_second": 0}, "limits.per_second"),
        ({"max_leased": 0}, "limits.max_leased"),
        ({"max_leased": 10_001}, "limits.max_leased"),
        ({"burst": 5}, "limits.burst"),
        ({"per_second": 1, "burst": 0.5}, "limits.burst"),
        ({"per_tenant": {"per_second": -1}}, "limits.per_tenant.per_second"),
        ({"per_tenant": {"burst": 2}}, "limits.per_tenant.burst"),
        ({"per_minute": 1}, "limits.per_minute"),
    ],
)
async def test_a_wrong_limit_is_refused_by_name(queue, http, limits, field):
    assert invalid(await http.put(queue.path, json={"limits": limits})) == field
