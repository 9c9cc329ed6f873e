from tests.bus.api import Bus
from tests.support.api import answer

from .running import leasebus, leasebus_json, words


async def test_a_script_reports_progress_and_hears_of_a_cancel(queue):
    await queue.send("export")
    await queue.send("waiting")
    [delivery] = (await leasebus_json("claim", "orders", "--worker", "cron-1"))["deliveries"]
    assert words((await leasebus("workers")).stdout)[1][::2] == ["cron-1", "orders", "order.place"]
    await leasebus("cancel", "orders", "--state", "leased", "--yes", status=2)

    done = await leasebus("cancel", "orders", "--id", "export", "--id", "waiting", "--leased", input="y\n")

    assert done.stdout.endswith("Cancelled 1 message, and asked 1 to stop.\n")
    assert (await leasebus_json("extend", delivery["receipt"], "--progress", "0.50"))["cancel_requested"]
    assert ["progress", "0.50"] in words((await leasebus("message", "orders", "export")).stdout)
    again = await leasebus("cancel", "orders", "--id", "export", "--leased", "--yes", status=1)
    assert "already been asked to stop" in again.stderr


async def test_a_failure_is_found_and_amended(queue):
    await queue.reject(await queue.deliver("charge", payload="typo", group="order-7"), reason="No amount.\nAt all.")
    await queue.send("ship", group="order-7")

    _, failure, _, _, held = words((await leasebus("failures", "orders")).stdout)
    assert (failure[:3], failure[4:]) == (["1", "order.place", "rejected"], ["No", "amount."])
    assert held[:3] == ["order-7", "1", "charge"]
    await leasebus("amend", "orders", "charge", status=2)
    assert "[wrong_state]" in (await leasebus("amend", "orders", "ship", "1", status=1)).stderr
    await leasebus("amend", "orders", "charge", "--payload-file", "-", "--metadata", '{"a": 1}', input="[19.90]")

    shown = words((await leasebus("message", "orders", "charge")).stdout)
    assert ["payload", "[19.90]"] in shown and ["original", '{"payload":"typo","metadata":{}}'] in shown


async def test_history_ends_in_a_total_and_marks_when_the_service_was_down(queue):
    await queue.fill(3)
    await queue.ack(await queue.claim_one())

    _, first, *rest, total = words((await leasebus("history", "orders", "--minutes", 600)).stdout)

    assert (first[1:], len(rest), total[:5]) == (["-"] * 7, 29, ["total", "3", "1", "0", "0"])


async def test_routes_schedules_and_transports_are_listed_and_a_schedule_is_controlled(http, queue):
    for command in "routes", "schedules", "transports":
        assert await leasebus_json(command) == {command: []}
    await Bus(http).route("orders", "command", "shop.*")
    answer(await http.put("/schedules/nightly", json={"cron": "0 0 * * *", "message": {"name": "shop.report"}}))

    assert words((await leasebus("routes")).stdout)[1] == ["orders", "0", "command", "shop.*", "-", "orders"]
    await leasebus("schedules", "--json", "pause", "nightly", status=2)
    await leasebus("schedules", "pause", "nightly")
    assert (await leasebus("schedules", "run", "nightly", "--id", "now")).stdout == "Sent now to orders.\n"
    listed = words((await leasebus("schedules")).stdout)[1]
    assert (listed[-3], listed[-1]) == ("paused", "ready")
    assert "next_tick_at" in await leasebus_json("schedules", "resume", "nightly")
