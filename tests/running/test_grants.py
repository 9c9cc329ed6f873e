"""What a key needs for each of these calls."""

import pytest

from tests.operations.conftest import ADMIN_KEY, grant, holder  # noqa: F401
from tests.running.conftest import on_sqlite
from tests.support.api import Queue, answer, problem


@on_sqlite
@pytest.mark.settings(admin_key=ADMIN_KEY)
async def test_a_key_sees_only_its_queues_and_amends_only_where_it_may_send(http, holder):  # noqa: F811
    for name in "orders", "payroll":
        queue = Queue(http, name)
        await queue.fill(2)
        await queue.claim(worker="shared")
        await queue.reject(await queue.claim_one(worker=f"{name}-worker"))
    reader = await holder(grant("read", "manage", queues=["orders"]))
    fixer = await holder(grant("manage", "send", queues=["orders"]))

    workers = answer(await reader.get("/workers"))["workers"]
    assert [(each["name"], each["queues"], each["leased"]) for each in workers] == [
        ("orders-worker", ["orders"], 0),
        ("shared", ["orders"], 1),
    ]
    assert [each["queue"] for each in answer(await reader.get("/history"))["queues"]] == ["orders"]
    for path in "/workers?queue=payroll", "/queues/payroll/history":
        problem(await reader.get(path), 403, "forbidden")
    [failed] = await Queue(http).messages(state="failed")
    body = {"operation_id": failed["operation_id"], "payload": 1}
    problem(await reader.post("/queues/orders/amend", json=body), 403, "forbidden")
    answer(await fixer.post("/queues/orders/amend", json=body), 204)
