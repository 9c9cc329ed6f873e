"""What a flow means together with each other feature."""

import pytest

from tests.flows.api import Flow, chain, step
from tests.support.api import answer, envelope, ids
from tests.support.waiting import soon


@pytest.mark.parametrize("order", [("head", "lower"), ("lower", "head")])
async def test_a_message_waits_for_both_its_group_and_its_flow(queue, order):
    leased = {"head": await queue.deliver(group="g"), "lower": await queue.deliver(**step(0))}
    await queue.send("both", group="g", **step(1))
    await queue.send("behind", group="g")

    await queue.ack(leased[order[0]])
    assert await queue.claim() == []
    await queue.ack(leased[order[1]])

    assert ids(await queue.claim(10)) == ["both"]


async def test_a_chain_may_be_in_one_group_and_have_a_tenant(queue):
    await queue.send_batch(chain(*"abc", group="g", tenant="t"))

    for name in "abc":
        [delivery] = await queue.claim(10)
        assert delivery["operation_id"] == name
        await queue.ack(delivery)


async def test_a_flow_that_waits_on_its_own_group_says_so(queue, flow):
    await queue.send_batch([envelope("later", group="g", **step(1)), envelope("earlier", group="g", **step(0))])

    stuck = (await soon(flow.status(wait_seconds=60)))["stuck"]
    assert (stuck["cause"], stuck["step"], "'g'" in stuck["detail"]) == ("group", 0, True)

    await queue.repair("cancel", operation_ids=["later"])
    assert "stuck" not in await flow.status()
    assert ids(await queue.claim()) == ["earlier"]


async def test_flows_that_wait_on_each_other_are_stuck_only_once_nothing_can_run(http, queue):
    running = await queue.deliver(**step(0, "b"))
    await queue.send_batch(
        [
            envelope(group="g", **step(1, "a")),
            envelope(group="h", **step(1, "b")),
            envelope(group="h", **step(0, "a")),
            envelope(group="g", **step(0, "b")),
        ]
    )
    assert "stuck" not in await Flow(http, "a").status()

    await queue.ack(running)

    assert [each["stuck"]["cause"] for each in answer(await http.get("/flows"))["flows"]] == ["group", "group"]


async def test_a_flow_behind_a_head_is_stuck_once_that_has_failed(queue, flow):
    head = await queue.deliver(group="g")
    await queue.send(group="g", **step(0))
    assert "stuck" not in await flow.status()

    await queue.reject(head)

    assert (await flow.status())["stuck"]["cause"] == "group"


async def test_freed_messages_keep_to_limits_and_take_their_tenants_turns(queue):
    await queue.configure(limits={"max_leased": 2})
    await queue.send("first", **step(0))
    await queue.send_batch(envelope(name, tenant=name[0], **step(1)) for name in ("a1", "a2", "a3", "b1"))
    [first] = await queue.claim(10)

    await queue.ack(first)

    assert sorted(ids(await queue.claim(10))) == ["a1", "b1"]


async def test_a_delay_counts_from_the_send(queue, clock):
    first = await queue.deliver(**step(0))
    await queue.send("late", delay_seconds=20, **step(1))
    clock.advance(10)
    await queue.ack(first)
    assert await queue.state("late") == "delayed"

    clock.advance(11)

    assert ids(await queue.claim()) == ["late"]


async def test_a_ttl_runs_while_held_and_a_redrive_holds_again(queue, flow, clock, maintenance):
    await queue.send("first", **step(0))
    await queue.send("expires", ttl_seconds=10, **step(1))
    await queue.send("last", **step(2))
    clock.advance(11)
    await maintenance()
    assert await queue.state("expires") == "failed"

    await flow.repair("redrive")
    [first] = await queue.claim(10)
    await queue.ack(first)

    assert ids(await queue.claim(10)) == ["expires"]


async def test_an_expiry_frees_what_runs_despite_failures(queue, clock, maintenance):
    await queue.send(ttl_seconds=10, **step(0))
    await queue.send("report", **step(1, despite_failures=True))
    clock.advance(11)

    await maintenance()

    assert ids(await queue.claim(10)) == ["report"]


@pytest.mark.parametrize("action", ["cancel", "erase"])
async def test_cancelling_or_erasing_one_message_lets_the_flow_go_on(queue, action):
    await queue.send_batch(chain(*"abc"))
    await queue.repair(action, operation_ids=["b"])
    assert await queue.state("c") == "blocked"

    await queue.repair(action, operation_ids=["a"])

    assert ids(await queue.claim(10)) == ["c"]


async def test_deleting_a_queue_takes_its_messages_out_of_their_flows(http, queue, other, flow):
    await queue.ack(await queue.deliver(**step(0)))
    await queue.send(**step(0))
    await queue.send(**step(0, "wholly inside"))
    await other.send(**step(1))

    assert not answer(await http.delete(queue.path, params={"force": True}))["more"]

    assert await flow.counts() == {1: {"ready": 1}}
    assert not await Flow(http, "wholly inside").exists()


async def test_retention_spares_a_flow_until_it_has_finished(service, queue, flow, clock, maintenance):
    await queue.configure(retention_seconds=60)
    await queue.send_batch(chain(*"abcd"))
    await queue.ack(await queue.claim_one(), result=7)
    await queue.ack(await queue.claim_one(), result="secret")
    await queue.repair("cancel", operation_ids=["c"])
    await queue.reject(await queue.claim_one())
    await queue.ack(await queue.deliver("plain"))
    before = await flow.messages()
    clock.advance(3600)

    await maintenance()
    assert await flow.messages() == before
    assert await queue.counts() == {"completed": 2, "cancelled": 1, "failed": 1}
    assert ids(await queue.messages(state="completed")) == ["a", "b"]
    assert answer(await queue.post("messages", **envelope("a")))["state"] == "completed"
    assert await queue.repair("erase", operation_ids=["b"]) == 1
    assert [each.get("result") for each in await flow.messages()] == [7, None, None, None]

    await flow.repair("cancel")
    await service.queues.flows.work()
    assert ids(await flow.messages()) == ["d"]
    clock.advance(3600)
    await maintenance()
    assert (await flow.exists(), await queue.counts()) == (False, {})
