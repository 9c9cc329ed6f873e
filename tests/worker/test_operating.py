"""The options of `leasebus work`."""

from collections import Counter

import httpx
import pytest

from leasebus.client import State
from tests.support.ports import free_port
from tests.support.waiting import soon, until


async def test_processes_share_the_work_and_the_health_port_shows_it(site):
    port = free_port()
    await site.send("gated", *"abcde")
    worker = await site.work("--processes", 2, "--concurrency", 2, "--health-port", port)
    assert sorted(Counter(pid for _, pid in await site.noted("gated", 4)).values()) == [2, 2]

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:

        async def shows(line):
            return line in (await http.get("/metrics")).text.splitlines()

        async def statuses():
            return [(await http.get(path)).status_code for path in ("/health", "/ready", "/")]

        assert await statuses() == [200, 200, 404]
        assert await shows("leasebus_worker_running 4.0") and await shows("leasebus_worker_processes 2.0")
        worker.terminate()

        async def is_unready():
            return await statuses() == [200, 503, 404]

        await until(is_unready)
    site.open_gate()
    assert await soon(worker.wait()) == 0
    assert (await site.counts()).completed == 4


async def test_a_process_is_replaced_after_so_many_messages_or_so_much_memory(site):
    port = free_port()
    await site.send("quick", *"abcde")
    await site.work("--max-messages", 3, "--max-memory", 200, "--health-port", port)
    await site.completed(5)
    assert list(Counter(pid for _, pid in site.notes("quick")).values()) == [3, 2]

    await site.send("quick", "f")
    await site.completed(6)
    await site.send("leaks")
    await site.completed(7)
    await site.send("quick", "g")
    await site.completed(8)
    assert site.notes("quick")[-1][1] != site.notes("leaks")[0][1]
    async with httpx.AsyncClient(trust_env=False) as http:
        metrics = (await http.get(f"http://127.0.0.1:{port}/metrics")).text.splitlines()
    assert {
        'leasebus_worker_replacements_total{cause="max_messages"} 2.0',
        'leasebus_worker_replacements_total{cause="max_memory"} 1.0',
        'leasebus_worker_deliveries_total{outcome="ack",queue="messages"} 8.0',
    } <= set(metrics)


async def test_a_reload_runs_the_new_code_and_outlives_a_mistake(site):
    source = site.folder / "chores.py"
    code = source.read_text()
    await site.send("quick", "before")
    await site.work("--reload", env={"PYTHONDONTWRITEBYTECODE": "1"})
    await site.completed(1)
    source.write_text(f"{code}\nmistake(")
    await until(lambda: "SyntaxError" in site.log)
    source.write_text(code.replace("first version", "second version"))
    await site.send("quick", "after")

    assert bytes((await site.finished("after")).result) == b'"second version"'


async def test_nothing_is_claimed_ahead_where_a_lost_machine_would_fail_it_unseen(site, client):
    await client.put_queue("messages", max_attempts=1)
    await site.send("quick", *map(str, range(50)))
    await site.send("kills_the_machine")
    await site.send("quick", *map(str, range(50, 100)))
    await soon((await site.work("--concurrency", 1)).wait())

    assert (await site.counts()).ready == 50


async def test_what_was_claimed_ahead_is_released_when_handlers_turn_slow(site):
    await site.send("quick", *map(str, range(200)))
    await site.send("gated", *(f"slow{number}" for number in range(40)))
    await site.work("--concurrency", 4)
    await site.noted("gated", 4)

    async def holds_only_what_runs():
        counts = await site.counts()
        return (counts.leased, counts.ready + counts.completed) == (4, 236)

    await until(holds_only_what_runs)
    site.open_gate()
    await site.completed(240)
    done = await site.client.list_messages("messages", state=State.COMPLETED, limit=1000)
    assert {each.attempt for each in done.messages} == {1}


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("tasks/x.py:bus", "not module:object"),
        ("absent:bus", "No module named 'absent'"),
        ("chores:time", "not a leasebus.client.Bus"),
        ("chores:empty", "no handlers"),
        ("dies:bus", "exited with status 9"),
    ],
)
async def test_a_target_that_cannot_work_is_explained(site, target, complaint):
    (site.folder / "dies.py").write_text("import os; os._exit(9)")
    assert await soon((await site.work(target=target)).wait()) == 1
    assert complaint in site.log and "Traceback" not in site.log
