"""Flows, driven at random, agree with a reference model after every step."""

from dataclasses import dataclass
from random import Random

import pytest

from leasebus.store.flows.records import FlowRecord
from leasebus.store.rows import Phase
from tests.flows.api import Flow
from tests.support.api import Queue, envelope, ids


@dataclass
class Message:
    flow: str
    step: int
    despite_failures: bool
    queue: str
    group: str | None
    state: str = "waiting"
    free: bool = False
    delivery: dict | None = None


class Model(dict):
    """Messages by id, in the order sent."""

    def free_what_may_run(self):
        for message in self.values():
            harmless = {"completed", "cancelled", "failed"} if message.despite_failures else {"completed", "cancelled"}
            lower = (each for each in self.values() if each.flow == message.flow and each.step < message.step)
            message.free |= message.state == "waiting" and all(each.state in harmless for each in lower)

    def states(self):
        states, taken = {}, set()
        for id, message in self.items():
            states[id] = message.state
            if message.state == "waiting":
                states[id] = "ready" if message.free and (message.queue, message.group) not in taken else "blocked"
            if message.group and message.state not in ("completed", "cancelled"):
                taken.add((message.queue, message.group))
        return states


async def drive(http, seed, turns):
    random, model = Random(seed), Model()

    def new(number):
        id, flow, step, despite = str(len(model)), f"{number // 25}-{random.choice('ab')}", *random_place()
        model[id] = message = Message(flow, step, despite, queue.name, random.choice([None] * 5 + [flow]))
        place = {"id": flow, "step": step, "despite_failures": despite}
        return envelope(id, flow=place, group=message.group, tenant=random.choice([None, None, "t"]))

    def random_place():
        return random.randrange(3), random.random() < 0.3

    def pick(*states):
        return random.choice([id for id, each in model.items() if each.state in states] or [None])

    for number in range(turns):
        queue = Queue(http, random.choice(["orders", "other"]))
        action = random.choice(["send", "send", "claim", "claim", "ack", "ack", "ack", "reject", "cancel", "redrive"])
        if action == "send" or not model:
            await queue.send_batch([new(number) for _ in range(random.randint(1, 4))])
        elif action == "claim":
            ready = {id for id, state in model.states().items() if state == "ready" and model[id].queue == queue.name}
            deliveries = await queue.claim(100, lease_seconds=3600)
            assert set(ids(deliveries)) == ready
            for each in deliveries:
                model[each["operation_id"]].state, model[each["operation_id"]].delivery = "leased", each
        elif action == "ack" and (id := pick("leased")):
            sent = [new(number) | {"queue": queue.name} for _ in range(random.choice([0, 0, 2]))]
            await queue.ack(model[id].delivery, send=sent)
            model[id].state = "completed"
        elif action == "reject" and (id := pick("leased")):
            await queue.reject(model[id].delivery)
            model[id].state = "failed"
        elif action == "cancel" and (id := pick("waiting", "failed")):
            await Queue(http, model[id].queue).repair("cancel", operation_ids=[id])
            model[id].state = "cancelled"
        elif action == "redrive" and (id := pick("failed")):
            await Flow(http, model[id].flow).repair("redrive")
            for each in model.values():
                if (each.flow, each.state) == (model[id].flow, "failed"):
                    each.state = "waiting"
        model.free_what_may_run()

        flow = random.choice(list(model.values())).flow
        found = {each["operation_id"]: each["state"] for each in await Flow(http, flow).messages()}
        assert found == {id: state for id, state in model.states().items() if model[id].flow == flow}


async def test_flows_agree_with_the_model(http):
    await drive(http, seed=1, turns=120)


def a_failure_holds_nothing(patch):
    gates = FlowRecord.gates
    patch(FlowRecord, "gates", lambda flow: (gates(flow)[1],) * 2)


def what_runs_despite_failures_is_never_freed(patch):
    freeable = FlowRecord.freeable
    patch(FlowRecord, "freeable", lambda flow: [part for part in freeable(flow) if part.phase == Phase.HELD])


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("bug", [a_failure_holds_nothing, what_runs_despite_failures_is_never_freed])
async def test_the_model_catches(bug, http, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError):
        await drive(http, seed=1, turns=400)
