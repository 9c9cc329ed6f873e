"""The API, driven at random, agrees with a reference model after every step."""

import asyncio
import os
from collections import Counter
from functools import wraps
from uuid import uuid4

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from leasebus.store.rows import StateRow
from tests.queues.model import Model
from tests.support.api import Queue, answer, envelope, ids, problem

TICK = 3600  # every duration is whole ticks, beside which the real time that a run takes is nothing
RETENTION = 2 * TICK
ACTIONS = ["release", "retry", "ack", "reject", "extend"]


def ticks(*counts):
    return st.sampled_from([count and count * TICK for count in counts])


operation_ids = st.sampled_from("abcdefgh")
groups = st.sampled_from([None, "g", "h"])
envelopes = st.builds(
    envelope,
    operation_ids,
    payload=st.sampled_from([1, 1, 1, 1, 2]),
    priority=st.sampled_from([4, 4, 9]),
    group=groups,
    delay_seconds=ticks(0, 0, 0, 1),
    ttl_seconds=ticks(None, None, 1, 3),
    max_attempts=st.integers(1, 3),
)
debounces = st.fixed_dictionaries({"key": st.sampled_from("kl"), "seconds": ticks(0, 1), "max_seconds": ticks(1, 2)})
fair_envelopes = st.builds(
    lambda sent, tenant, debounce: (
        sent | {"tenant": tenant} | ({"debounce": debounce, "delay_seconds": None} if debounce else {})
    ),
    envelopes,
    st.sampled_from([None, "t", "t", "u"]),
    st.one_of(st.none(), st.none(), debounces),
)
# Each tick adds 1.1 tokens, so that the real time that a run takes never decides whether there is a whole one.
RATE = {"per_second": 1.1 / TICK, "burst": 2.05}
concurrency = st.sampled_from([{}, {}, {"max_leased": 1}, {"max_leased": 2}])
actions = st.tuples(
    st.integers(0, 3),  # which receipt, counting back from the newest
    st.sampled_from(ACTIONS),
    ticks(0, 1),
)
selectors = st.one_of(
    st.fixed_dictionaries({"operation_ids": st.lists(operation_ids, min_size=1, max_size=3)}),
    st.fixed_dictionaries({"state": st.sampled_from(["failed", "ready", "blocked", "leased"]), "group": groups}),
)


def on_loop(step):
    """Hypothesis runs in a thread, and each step on the service's loop."""

    @wraps(step)
    def blocking(self, **arguments):
        with self.model.step():
            return asyncio.run_coroutine_threadsafe(step(self, **arguments), self.loop).result()

    return blocking


class Agreement(RuleBasedStateMachine):
    def __init__(self, loop, http, clock, maintenance):
        super().__init__()
        self.loop, self.http, self.clock, self.maintenance = loop, http, clock, maintenance
        self.queue = Queue(http, uuid4().hex)
        self.model = Model(RETENTION)
        self.receipts = []

    @initialize(batch=st.lists(envelopes, min_size=3, max_size=6, unique_by=lambda each: each["operation_id"]))
    @on_loop
    async def create(self, batch):
        await self.queue.configure(retention_seconds=RETENTION)
        await self.queue.send_batch(batch)
        self.model.send(batch)

    @rule(batch=st.lists(envelopes, min_size=1, max_size=3))
    @on_loop
    async def send(self, batch):
        response = await self.queue.post("messages/batch", messages=batch)
        if (duplicates := self.model.send(batch)) is None:
            problem(response, 409, "operation_conflict")
        else:
            assert [result["duplicate"] for result in answer(response)["results"]] == duplicates

    @rule(count=st.integers(1, 3), seconds=ticks(1, 2), claim_id=st.sampled_from([None, None, "c"]))
    @on_loop
    async def claim(self, count, seconds, claim_id):
        count = 3 if claim_id else count  # a repeat is the same request
        deliveries = await self.queue.claim(count, lease_seconds=seconds, claim_id=claim_id)
        claimed = [self.model.messages[operation_id] for operation_id in ids(deliveries)]
        if held := self.model.held_by(claim_id):
            assert set(claimed) == set(held)
        else:
            for message in claimed:
                self.check_is_next(message)
                self.model.claim(message, seconds, claim_id)
            assert len(claimed) == count or self.model.claimable() == []
        for delivery, message in zip(deliveries, claimed, strict=True):
            assert (delivery["attempt"], delivery["payload"]) == (message.attempt, message.payload)
            self.receipts.insert(0, (delivery["receipt"], message.lease))

    def check_is_next(self, message):
        claimable = self.model.claimable()
        assert message in claimable
        assert self.model.rank(message) == self.model.rank(claimable[0])

    @precondition(lambda self: self.receipts)
    @rule(batch=st.lists(actions, min_size=1, max_size=2))
    @on_loop
    async def act(self, batch):
        for age, action, delay in batch:
            receipt, lease = self.receipts[age % len(self.receipts)]
            body = {"delay_seconds": delay} if action in {"retry", "release"} else {}
            response = await self.queue.act({"receipt": receipt}, action, **body)
            if refusal := self.model.act(lease, action, delay):
                problem(response, 409, refusal)
            elif action == "extend":
                asked = self.model.messages[lease.operation_id].cancel_requested
                assert answer(response).get("cancel_requested", False) == asked
            else:
                answer(response, 204)
            self.model.fail_overdue()

    @rule(rounds=st.lists(st.tuples(ticks(1, 2), st.sampled_from(ACTIONS), ticks(0, 1)), min_size=2, max_size=4))
    def work(self, rounds):
        """Left to chance, few receipts would be used while they are fresh."""
        for seconds, action, delay in rounds:
            self.claim(count=1, seconds=seconds, claim_id=None)
            if self.receipts:
                self.act(batch=[(0, action, delay)])

    @rule(action=st.sampled_from(["redrive", "redrive", "cancel", "erase"]), selector=selectors)
    @on_loop
    async def repair(self, action, selector):
        assert await self.queue.repair(action, **selector) == len(self.model.repair(action, selector))

    @rule(selector=st.one_of(st.just({"state": "leased"}), selectors))
    @on_loop
    async def cancel_leased_too(self, selector):
        assert await self.queue.repair("cancel", leased=True, **selector) == len(self.model.cancel_leased_too(selector))

    @rule(ending=st.sampled_from([*ACTIONS, "lapse", "lapse"]))
    def stop_work(self, ending):
        """Left to chance, few cancels would meet a lease."""
        self.claim(count=1, seconds=TICK, claim_id=None)
        self.cancel_leased_too(selector={"state": "leased"})
        if ending == "lapse":
            self.pass_time(seconds=TICK)
        elif self.receipts:
            self.act(batch=[(0, ending, 0)])

    @rule(operation_id=operation_ids, payload=st.sampled_from([1, 2]))
    @on_loop
    async def amend(self, operation_id, payload):
        response = await self.queue.post("amend", operation_id=operation_id, payload=payload)
        assert (response.json()["code"] if response.content else None) == self.model.amend(operation_id, payload)

    @rule(paused=st.sampled_from([False, False, True]))
    @on_loop
    async def pause_or_resume(self, paused):
        await (self.queue.pause() if paused else self.queue.resume())
        self.model.paused = paused

    @rule(seconds=ticks(1, 1, 2))
    @on_loop
    async def pass_time(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @rule()
    @on_loop
    async def clean_up(self):
        await self.maintenance()
        self.model.clean_up()

    @invariant()
    @on_loop
    async def agrees(self):
        self.model.fail_overdue()
        expected = {
            name: (
                self.model.state(each),
                each.attempt,
                each.cause,
                each.superseded_by,
                None if each.erased else each.payload,
            )
            for name, each in self.model.messages.items()
        }
        assert expected == {
            each["operation_id"]: (
                each["state"],
                each["attempt"],
                each.get("error", {}).get("cause"),
                each.get("superseded_by"),
                each["payload"],
            )
            for each in await self.queue.messages()
        }
        assert await self.queue.counts() == Counter(state for state, *_ in expected.values())


class AgreementUnderLimits(Agreement):
    """With tenants, debounce, a rate that stays, and limits on concurrency that change."""

    @initialize(
        of_queue=st.sampled_from([{}, {}, RATE]),
        of_tenant=st.sampled_from([{}, {}, RATE]),
        caps=st.tuples(concurrency, concurrency),
    )
    def set_rates(self, of_queue, of_tenant, caps):
        self.rates = of_queue, of_tenant
        self.set_concurrency(caps=caps)

    @rule(caps=st.tuples(concurrency, concurrency))
    @on_loop
    async def set_concurrency(self, caps):
        self.model.limits = self.rates[0] | caps[0] | {"per_tenant": self.rates[1] | caps[1]}
        await self.queue.configure(limits=self.model.limits)

    @rule(batch=st.lists(fair_envelopes, min_size=1, max_size=3))
    def send(self, batch):
        super().send(batch=batch)

    def check_is_next(self, message):
        """Which tenant's turn it is, the tests of tenants say. A lapsed lease that a limit held may wait like any."""
        claimable = self.model.claimable()
        assert message in claimable
        assert message.priority == claimable[0].priority
        if not message.unsettled:
            assert self.model.rank(message) == min(
                self.model.rank(each) for each in claimable if each.tenant == message.tenant and not each.unsettled
            )


@pytest.mark.timeout(600)  # LEASEBUS_TEST_EXAMPLES asks for a longer search
@pytest.mark.parametrize("machine", [Agreement, AgreementUnderLimits])
async def test_the_api_agrees_with_the_model(machine, http, clock, maintenance):
    await compare(machine, http, clock, maintenance)


@pytest.mark.databases("sqlite")
async def test_the_model_notices_when_a_lapse_brings_back_a_message_that_was_asked_to_stop(
    http, clock, maintenance, monkeypatch
):
    def only_flag_it(row):
        row.cancel_requested, row.claim_key = True, None

    monkeypatch.setattr(StateRow, "request_cancel", only_flag_it)

    with pytest.raises(AssertionError):
        await compare(Agreement, http, clock, maintenance)


async def compare(machine, http, clock, maintenance):
    loop = asyncio.get_running_loop()
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("LEASEBUS_TEST_EXAMPLES", 25 if machine is Agreement else 15)),
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate],  # shrinking would take minutes
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    await asyncio.to_thread(
        run_state_machine_as_test, lambda: machine(loop, http, clock, maintenance), settings=settings
    )
