from .running import leasebus, leasebus_json

LIMITS = "[queues.orders]\nlimits = { per_second = 10, per_tenant = { max_leased = 1 } }\n"


async def test_limits_are_applied_once_and_shown_with_what_they_hold(queue):
    await leasebus("apply", "-", input=LIMITS)
    assert (await leasebus_json("apply", "-", input=LIMITS))["changes"] == []
    for _ in range(2):
        await leasebus("send", "orders", "work", "--tenant", "acme")
    await queue.claim_one()

    assert '"per_tenant":{"max_leased":1}' in (await leasebus("queues", "orders")).stdout
    row = (await leasebus("tenants", "orders")).stdout.splitlines()[-1]
    assert row.split() == ["acme", "1", "0", "1", "per_tenant.max_leased"]
    assert await leasebus_json("cancel", "orders", "--state", "ready", "--tenant", "acme", "--yes")
    assert await queue.counts() == {"leased": 1, "cancelled": 1}


async def test_a_wrong_limit_stops_a_file_before_anything_is_changed(http):
    done = await leasebus("apply", "-", input="[queues.first]\n[queues.orders]\nlimits = { burst = 5 }", status=1)

    assert "limits.burst" in done.stderr
    assert (await http.get("/queues/first")).status_code == 404


async def test_a_debounced_send_supersedes_the_last(queue):
    for name in "ab":
        await leasebus("send", "orders", "reindex", "--id", name, "--debounce", "p7", "--delay", 60, "--max-delay", 90)

    assert (await queue.message("a"))["superseded_by"] == "b"
    assert "--delay" in (await leasebus("send", "orders", "reindex", "--debounce", "p7", status=2)).stderr
