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
            claimable = self.model.claimable()
            assert set(claimed) <= set(claimable)
            assert list(map(self.model.rank, claimed)) == list(map(self.model.rank, claimable[:count]))
            for message in claimed:
                self.model.claim(message, seconds, claim_id)
        for delivery, message in zip(deliveries, claimed, strict=True):
            assert (delivery["attempt"], delivery["payload"]) == (message.attempt, message.payload)
            self.receipts.insert(0, (delivery["receipt"], message.lease))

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
            else:
                answer(response, 200 if action == "extend" else 204)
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
            name: (self.model.state(each), each.attempt, each.cause, None if each.erased else each.payload)
            for name, each in self.model.messages.items()
        }
        assert expected == {
            each["operation_id"]: (
                each["state"],
                each["attempt"],
                each.get("error", {}).get("cause"),
                each["payload"],
            )
            for each in await self.queue.messages()
        }
        assert await self.queue.counts() == Counter(state for state, *_ in expected.values())


@pytest.mark.timeout(600)  # LEASEBUS_TEST_EXAMPLES asks for a longer search
async def test_the_api_agrees_with_the_model(http, clock, maintenance):
    loop = asyncio.get_running_loop()
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("LEASEBUS_TEST_EXAMPLES", 25)),
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # shrinking would take minutes
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    await asyncio.to_thread(
        run_state_machine_as_test, lambda: Agreement(loop, http, clock, maintenance), settings=settings
    )
