"""Signatures, grants, the loopback rule and the limits, wherever the application is served."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from fastapi import FastAPI

from leasebus.asgi import create_app, mount
from tests.operations.scraping import scrape
from tests.server.hosting import on_sqlite, under_uvicorn, without_server
from tests.sqs.conftest import ADMIN_KEY, DUMMY, Sqs, SqsQueue, bodies, common
from tests.support.api import answer, client
from tests.support.process import run
from tests.support.waiting import soon, until

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.settings(admin_key=ADMIN_KEY)]

DENIED = common("AccessDenied")
LIST = {"x-amz-target": "AmazonSQS.ListQueues"}


async def make_key(http, name="all", actions=("admin",), queues=("*",)):
    grants = [{"actions": actions, "queues": queues}]
    return answer(await http.post("/keys", json={"name": name, "grants": grants, "sqs": True}), 201)


@pytest.fixture
async def key(http):
    return await make_key(http)


@pytest.fixture
def sqs(service, key):
    return Sqs(service.url, key)


async def test_only_a_right_and_recent_signature_is_accepted(service, http, sqs, key, monkeypatch):
    def refusal(credentials):
        return sqs.refusal(Sqs(service.url, credentials).list_queues())

    await sqs.list_queues()
    assert await refusal(DUMMY) == common("InvalidClientTokenId")
    assert await refusal(key | {"aws_secret_access_key": "wrong"}) == common("SignatureDoesNotMatch")
    assert answer(await http.post("/sqs", headers=LIST), 400)["__type"].endswith("#IncompleteSignature")
    async with client(service.url) as anonymous, client(service.url, key["aws_access_key_id"]) as by_id:
        assert answer(await anonymous.post("/sqs", headers=LIST), 403)["__type"].endswith("#MissingAuthenticationToken")
        answer(await by_id.get("/queues"), 401)

    for minutes in -16, 16:
        monkeypatch.setattr(
            "botocore.auth.get_current_datetime", lambda m=minutes: datetime.now(UTC) + timedelta(minutes=m)
        )
        assert await refusal(key) == common("RequestExpired")


async def test_a_request_that_was_changed_after_signing_is_refused(sqs, orders):
    def change_body(request, **_):
        request.body = request.body.replace(b"hello", b"jello")

    def change_action(request, **_):
        request.headers["X-Amz-Target"] = "AmazonSQS.DeleteQueue"

    sqs.client.meta.events.register("before-send.sqs.SendMessage", change_body)
    sqs.client.meta.events.register("before-send.sqs.ListQueueTags", change_action)

    for call in orders.send(), orders.list_queue_tags():
        assert await sqs.refusal(call) == common("SignatureDoesNotMatch")


async def test_revoking_a_key_ends_its_wait_and_its_credentials(service, http, sqs, orders):
    waiting = asyncio.create_task(orders.receive(WaitTimeSeconds=20))
    await until(lambda: service.queues.claims.waiting)
    answer(await http.delete("/keys/all"), 204)

    assert await soon(waiting) == []
    assert await sqs.refusal(orders.send()) == common("InvalidClientTokenId")


async def test_a_key_may_do_only_what_it_was_granted(service, http, sqs, orders):
    payroll = await sqs.create("payroll")
    sender = SqsQueue(Sqs(service.url, await make_key(http, "shop", ["send"], ["orders"])), orders.url)
    manager = SqsQueue(Sqs(service.url, await make_key(http, "ops", ["manage", "send"])), orders.url)
    await sender.send()

    assert (await sender.sqs.list_queues())["QueueUrls"] == [orders.url]
    assert (await sender.sqs.get_queue_url(QueueName="orders"))["QueueUrl"] == orders.url
    for call in [
        SqsQueue(sender.sqs, payroll.url).send(),
        sender.sqs.get_queue_url(QueueName="payroll"),
        sender.sqs.create("orders"),
        sender.receive(),
        sender.delete({"ReceiptHandle": "any"}),
        sender.attributes(),
        sender.purge_queue(),
        sender.delete_queue(),
        manager.set_queue_attributes(Attributes={"RedrivePolicy": json.dumps({"deadLetterTargetArn": payroll.arn})}),
        manager.sqs.start_message_move_task(SourceArn=orders.arn, DestinationArn=payroll.arn),
    ]:
        assert await sqs.refusal(call) == DENIED
    assert (await orders.receive())[0]["Attributes"]["SenderId"] == "shop"


async def test_the_database_holds_neither_half_of_the_credentials(database_url, orders, key):
    await orders.send()
    path = Path(database_url.removeprefix("sqlite:///"))
    stored = b"".join(file.read_bytes() for file in path.parent.glob("*.db*") if "shm" not in file.name)

    assert b"hello" in stored
    assert not any(key[name].encode() in stored for name in DUMMY)


async def test_the_command_line_makes_credentials(service):
    command = "-m", "leasebus", "keys", "create", "cli", "--grant", "admin", "--sqs"
    env = {"LEASEBUS_URL": service.url, "LEASEBUS_API_KEY": ADMIN_KEY}
    printed = (await asyncio.to_thread(run, sys.executable, *command, env=env)).stdout

    await Sqs(service.url, {k.lower(): v for k, v in (line.split("=") for line in printed.splitlines())}).create()


async def test_it_works_mounted_under_a_prefix_and_shows_in_the_metrics(tmp_path):
    parent = FastAPI()
    mount(parent, "/queue bus", on_sqlite(tmp_path, admin_key=ADMIN_KEY))
    async with under_uvicorn(parent) as origin, client(url := f"{origin}/queue%20bus", ADMIN_KEY) as http:
        orders = await Sqs(url, await make_key(http)).create()
        await orders.send()

        assert orders.url == f"{url}/sqs/000000000000/orders"
        assert bodies(await orders.receive()) == ["hello"]
        assert (await scrape(http))("request_duration_seconds_count", operation="sqsSendMessage", status="200") == 1


async def test_without_a_key_only_this_machine_is_answered_and_within_the_limits(tmp_path):
    app = create_app(on_sqlite(tmp_path))
    async with app.router.lifespan_context(app), without_server(app) as local:
        async with without_server(app, client=("192.0.2.1", 1)) as foreign:
            refused = await foreign.post("/sqs", headers=LIST)
        assert refused.headers["x-amzn-query-error"] == "AccessDenied;Sender"
        for path in "/", "/sqs", "/sqs/000000000000/orders":
            assert answer(await local.post(path, headers=LIST)) == {}
        assert (
            "over 16,777,216 bytes"
            in answer(await local.post("/sqs", headers=LIST, content=b" " * (2**24 + 1)), 400)["message"]
        )
        assert "Colour" in answer(await local.post("/sqs", headers=LIST, json={"Colour": 1}), 400)["message"]
        assert "query protocol" in (await local.post("/sqs", data={"Action": "ListQueues"})).text
        unknown = await local.post("/sqs", headers={"x-amz-target": "AmazonSQS.Dance"})
        assert unknown.headers["x-amzn-query-error"] == "InvalidAction;Sender"
