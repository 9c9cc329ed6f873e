"""Leasebus as an application: mounted in another, behind middleware and proxies, and without a server."""

import asyncio
import re
import signal
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from pydantic import BaseModel

from leasebus.asgi import create_app, mount
from leasebus.model.errors import StartupError
from tests.limits import wire
from tests.support.api import Queue, answer, client, envelope, ids, problem
from tests.support.waiting import soon

from .hosting import on_sqlite, under_uvicorn, until_waiting, without_server

KEY = "an-admin-key-long-enough"
ODD_ID = "a/b %2F é?"


@pytest.fixture
async def app(tmp_path):
    app = create_app(on_sqlite(tmp_path))
    async with app.router.lifespan_context(app):
        yield app


async def check_links(http, prefix):
    """Everything that the service says of its own paths leads somewhere, for a client whose base URL has `prefix`."""

    async def follow(path):
        assert path.startswith(f"{prefix}/")
        return await http.get(path.removeprefix(prefix))

    sent = await http.post("/queues/orders/messages", json=envelope(ODD_ID))
    assert answer(await follow(sent.headers["location"]))["operation_id"] == ODD_ID

    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", (await http.get("/docs")).text)
    assert f"{prefix}/openapi.json" in links
    assert {(await follow(link)).status_code for link in links} == {200}
    assert answer(await http.get("/openapi.json"))["servers"] == [{"url": prefix}]
    assert (await http.get("/docs/")).headers["location"].endswith(f"{prefix}/docs")
    assert "<title>Leasebus" in (await http.get("/")).text
    problem(await http.get("/absent"), 404, "not_found")


async def test_without_a_server_a_claim_waits_for_a_send(app):
    async with without_server(app) as http:
        queue = Queue(http)
        claim = asyncio.create_task(queue.claim_one(wait_seconds=60))
        await until_waiting(http, 1)
        await queue.send(ODD_ID)
        await queue.ack(await soon(claim))

        assert await queue.state(ODD_ID) == "completed"


async def test_mounted_under_a_prefix_its_links_are_right(tmp_path):
    parent = FastAPI()
    mount(parent, "/bus", on_sqlite(tmp_path))

    async with under_uvicorn(parent) as url, client(f"{url}/bus") as http:
        await check_links(http, "/bus")
        assert (await http.get(f"{url}/bus")).headers["location"] == f"{url}/bus/"


@pytest.mark.parametrize("mounted_at", ["", "/bus"])
async def test_behind_a_proxy_that_strips_a_prefix_its_links_are_right(mounted_at, tmp_path):
    settings = on_sqlite(tmp_path, admin_key=KEY)
    app = FastAPI() if mounted_at else create_app(settings)
    if mounted_at:
        mount(app, mounted_at, settings)

    async with under_uvicorn(app, root_path="/edge") as url, client(url + mounted_at, KEY) as http:
        await check_links(http, f"/edge{mounted_at}")
        made = await http.post("/keys", json={"name": "reader", "grants": [{"actions": ["read"], "queues": ["*"]}]})
        assert made.headers["location"] == f"/edge{mounted_at}/keys/reader"


async def test_mounted_it_finds_any_id(tmp_path):
    parent = FastAPI()
    mount(parent, "/the büs", on_sqlite(tmp_path))

    async with parent.router.lifespan_context(parent), without_server(parent) as http:
        for id in "..", "/", "a/", "%", "/the büs/health":
            sent = await http.post("/the büs/queues/orders/messages", json=envelope(id))
            assert answer(sent, 201) and sent.headers["location"].startswith("/the%20b%C3%BCs/")
            assert answer(await http.get(sent.headers["location"]))["operation_id"] == id


async def test_an_encoded_slash_cannot_show_the_parent_one_path_and_leasebus_another(tmp_path):
    parent = FastAPI()
    mount(parent, "/bus", on_sqlite(tmp_path))

    async with parent.router.lifespan_context(parent), without_server(parent) as http:
        problem(await http.get("/bus%2Fhealth/queues"), 404, "not_found")


async def test_the_parent_keeps_its_lifespan_and_can_use_the_service_throughout(tmp_path):
    @asynccontextmanager
    async def lifespan(parent):
        async with without_server(parent, "http://localhost/bus") as http:
            await Queue(http).send("hello")
            yield {"greeting": "hello"}
            farewells.extend(ids(await Queue(http).claim()))

    parent, farewells = FastAPI(lifespan=lifespan), []
    mount(parent, "/bus", on_sqlite(tmp_path))

    @parent.get("/greeting")
    async def greeting(request: Request):
        return request.state.greeting

    async with under_uvicorn(parent) as url, client(url) as http:
        assert answer(await http.get("/greeting")) == "hello"
    assert farewells == ["hello"]


async def test_mounted_without_its_lifespan_it_says_what_to_do(tmp_path, caplog):
    parent = FastAPI()
    parent.mount("/bus", create_app(on_sqlite(tmp_path)))

    async with parent.router.lifespan_context(parent), without_server(parent) as http:
        for path in "/bus/health", "/bus/queues", "/bus/":
            assert "leasebus.asgi.mount" in problem(await http.get(path), 500, "internal_error")["detail"]
    assert "leasebus.asgi.mount" in caplog.text


async def test_between_two_lifespans_it_is_unavailable_and_leaves_signals_as_they_were(tmp_path):
    app, handler = create_app(on_sqlite(tmp_path)), signal.getsignal(signal.SIGINT)
    async with without_server(app) as http:
        async with app.router.lifespan_context(app):
            await Queue(http).send("kept")
        problem(await http.get("/health"), 503, "unavailable")
        assert signal.getsignal(signal.SIGINT) is handler

        async with app.router.lifespan_context(app):
            assert ids(await Queue(http).claim()) == ["kept"]


@pytest.mark.parametrize("wrapped", ["leasebus", "parent"])
async def test_ordinary_middleware_wraps_every_call_and_waits_still_work(wrapped, tmp_path):
    parent, seen = FastAPI(), []
    leasebus = mount(parent, "/bus", on_sqlite(tmp_path, admin_key=KEY))
    app = leasebus if wrapped == "leasebus" else parent
    app.add_middleware(GZipMiddleware)
    app.add_middleware(CORSMiddleware, allow_origins=["https://shop.example"], allow_methods=["*"])

    @app.middleware("http")
    async def note(request, call_next):
        response = await call_next(request)
        seen.append((request.scope["route"].path if request.method == "POST" else None, response.status_code))
        return response

    async with under_uvicorn(parent) as url, client(f"{url}/bus", KEY) as http:
        queue = Queue(http)
        http.headers["Origin"] = "https://shop.example"
        preflight = await http.options("/queues/orders/claim", headers={"Access-Control-Request-Method": "POST"})
        assert preflight.status_code == 200

        async with client(f"{url}/bus", KEY) as leaving:
            abandoned = asyncio.create_task(Queue(leaving).claim(wait_seconds=60))
            await until_waiting(http, 1)
            abandoned.cancel()
        await until_waiting(http, 0)

        claim = asyncio.create_task(queue.post("claim", wait_seconds=60))
        await until_waiting(http, 1)
        await queue.send(ODD_ID, payload="a" * 200_000)
        claimed = await soon(claim)
        assert claimed.headers["content-encoding"] == "gzip"
        assert claimed.headers["access-control-allow-origin"] == "https://shop.example"
        [delivery] = answer(claimed)["deliveries"]
        assert (delivery["attempt"], delivery["payload"]) == (1, "a" * 200_000)
        await queue.ack(delivery)
        problem(await http.post("/queues/orders/claim", headers={"Authorization": "none"}), 401, "unauthorized")

    assert {("/queues/{queue}/messages", 201), ("/receipts/{receipt}/ack", 204)} < set(seen)
    assert seen[-1] == ("/queues/{queue}/claim", 401)


async def test_the_parents_limit_on_bodies_is_not_taken_for_a_fault(tmp_path):
    parent = FastAPI(max_body_size=100)
    mount(parent, "/bus", on_sqlite(tmp_path))

    async def body():
        yield b" " * 200

    async with parent.router.lifespan_context(parent), without_server(parent) as http:
        assert (await http.post("/bus/queues/orders/messages", content=body())).status_code == 413


async def test_a_route_that_the_user_adds_is_served_and_described(app):
    class Build(BaseModel):
        number: int

    @app.get("/build")
    async def build() -> Build:
        return Build(number=7)

    async with without_server(app) as http:
        assert answer(await http.get("/build")) == {"number": 7}
        document = answer(await http.get("/openapi.json"))
    assert {"/build", "/queues"} <= document["paths"].keys()
    assert {"Build", "Envelope"} <= document["components"]["schemas"].keys()


async def test_without_a_key_it_answers_only_loopback_clients(app):
    for address in "127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1":
        async with without_server(app, client=(address, 1)) as http:
            answer(await http.get("/queues"))
    for peer in ("203.0.113.9", 1), ("::ffff:203.0.113.9", 1), ("::10", 1), ("", 0), None:
        async with without_server(app, client=peer) as http:
            for path in "/queues", "/health", "/", "/docs":
                assert "LEASEBUS_ADMIN_KEY" in problem(await http.get(path), 403, "forbidden")["detail"]


async def test_with_a_key_it_answers_any_client_that_holds_it(tmp_path):
    app = create_app(on_sqlite(tmp_path, admin_key=KEY))
    http = without_server(app, "http://queue.example", KEY, client=("203.0.113.9", 1))
    async with app.router.lifespan_context(app), http:
        answer(await http.get("/queues"))


def test_a_weak_key_is_refused_at_once(tmp_path):
    with pytest.raises(StartupError, match="at least 16"):
        create_app(on_sqlite(tmp_path, admin_key="short"))


async def test_settings_that_name_a_file_take_the_rest_from_it(tmp_path):
    (tmp_path / "leasebus.toml").write_text(f'admin_key = "{KEY}"')
    app = create_app(on_sqlite(tmp_path, config=tmp_path / "leasebus.toml"))

    async with app.router.lifespan_context(app), without_server(app) as http:
        problem(await http.get("/queues"), 401, "unauthorized")


@pytest.mark.parametrize(("parser", "status", "state"), [("httptools", 400, "leased"), ("h11", 204, "completed")])
async def test_an_ack_never_succeeds_without_the_body_that_the_server_dropped(parser, status, state, tmp_path):
    """With httptools, uvicorn skips the body of a request that offers to upgrade, as Java's client does."""
    async with under_uvicorn(create_app(on_sqlite(tmp_path)), http=parser) as url, client(url) as http:
        queue = Queue(http)
        delivery = await queue.deliver("first")
        body = {"send": [envelope("next", queue="orders")]}
        ack = wire.request(f"POST /receipts/{delivery['receipt']}/ack", body, "Connection: Upgrade", "Upgrade: h2c")

        assert (await wire.ask(url, ack)).status == status
        assert await queue.state("first") == state
        assert ids(await queue.claim()) == (["next"] if state == "completed" else [])
