"""What a worker reports while it works."""

from tests.running.conftest import on_sqlite
from tests.support.api import answer, invalid, problem


async def test_a_message_shows_its_latest_progress_byte_for_byte(queue, http):
    delivery = await queue.deliver("export")
    assert "progress" not in await queue.message("export")

    await queue.extend(delivery, progress=1)
    answer(await http.post(f"/receipts/{delivery['receipt']}/extend", content=b'{"progress": {"done":  0.50}}'))
    await queue.extend(delivery)
    await queue.extend(delivery, progress=None)

    assert b'"progress":{"done":  0.50}' in (await queue.read("export")).content
    [listed] = await queue.messages(state="leased")
    assert (listed["progress"], listed["errors"]) == ({"done": 0.5}, [])
    assert listed["sent_at"] < listed["progress_at"] < listed["lease_expires_at"]


async def test_progress_outlives_its_attempt_and_a_stale_worker_cannot_change_it(queue, clock):
    stale = await queue.deliver("export")
    await queue.act_on_all([stale], "extend", progress={"row": 700})
    clock.advance(301)
    current = await queue.claim_one()

    problem(await queue.act(stale, "extend", progress={"row": 800}), 409, "lease_lost")
    await queue.reject(current, reason="The disk is full.")

    message = await queue.message("export")
    assert (message["progress"], len(message["errors"])) == ({"row": 700}, 2)
    [failure] = answer(await queue.http.get(f"{queue.path}/failures"))["failures"]
    assert "The disk is full." in failure.values()


@on_sqlite
async def test_progress_is_limited_and_belongs_to_extend(queue, http):
    delivery = await queue.deliver("export")
    await queue.extend(delivery, progress="x" * 4094)

    assert problem(await queue.act(delivery, "extend", progress="y" * 4095), 413, "too_large")["field"] == "progress"
    assert invalid(await queue.act(delivery, "ack", progress=1)) == "progress"
    items = [{"receipt": delivery["receipt"], "action": "ack", "progress": 1}]
    [result] = answer(await http.post("/receipts/batch", json={"items": items}))["results"]
    assert result["field"] == "items[0].progress"
    assert (await queue.message("export"))["progress"] == "x" * 4094


async def test_erase_removes_progress(queue):
    await queue.extend(await queue.deliver("export"), progress="secret")

    await queue.repair("erase", operation_ids=["export"])

    assert not {"progress", "progress_at"} & (await queue.message("export")).keys()
