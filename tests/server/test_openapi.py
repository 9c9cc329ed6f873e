"""The OpenAPI document is the service's own, and fit for generators."""

import json
import re

import jsonschema_rs
import pytest

from tests.support.api import answer, envelope
from tests.support.process import LEASEBUS, ROOT, run

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture(scope="module")
def document():
    return json.loads((ROOT / "openapi/openapi.json").read_text())


@pytest.fixture
def operations(document):
    return [operation for methods in document["paths"].values() for operation in methods.values()]


def objects(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects(child)


def validate(document, schema, instance):
    jsonschema_rs.validate({**schema, "components": document["components"]}, instance)


async def test_the_committed_document_is_current(document, http):
    assert json.loads(run(*LEASEBUS, "openapi").stdout) == document, "run `make openapi`"
    assert answer(await http.get("/openapi.json")) == document


def test_operation_ids_make_good_method_names(operations):
    names = [operation["operationId"] for operation in operations]

    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch(r"[a-z][A-Za-z_]{2,24}", name)] == []


def test_every_error_is_described_as_a_problem(document, operations):
    statuses = set()
    for operation in operations:
        for status, response in operation["responses"].items():
            if int(status) >= 400:
                statuses.add(int(status))
                if "$ref" in response:
                    response = document["components"]["responses"][response["$ref"].rpartition("/")[2]]
                assert list(response["content"]) == ["application/problem+json"], operation["operationId"]

    assert statuses >= {400, 401, 403, 404, 409, 413, 422, 500, 503}


def test_nothing_in_it_is_known_to_trip_generators(document):
    for node in objects(document):
        assert node.get("type") != "null"
        assert not {"prefixItems", "exclusiveMinimum", "exclusiveMaximum"} & node.keys()


def test_examples_fit_their_schemas(document):
    described = [node for node in objects(document) if isinstance(node.get("examples"), list)]

    assert described
    for schema in described:
        for example in schema["examples"]:
            validate(document, schema, example)


async def test_answers_fit_their_schemas(document, queue, http):
    async def call(method, path, body=None, **parameters):
        response = await http.request(method, path.format(queue="orders", **parameters), json=body)
        described = document["paths"][path][method]["responses"][str(response.status_code)]
        if "$ref" in described:
            described = document["components"]["responses"][described["$ref"].rpartition("/")[2]]
        validate(document, described["content"][response.headers["content-type"]]["schema"], response.json())
        return response.json()

    for body in envelope("a", group="g"), envelope("a"), envelope("a", version=2), {}:
        await call("post", "/queues/{queue}/messages", body)
    await call("post", "/queues/{queue}/messages/batch", {"messages": [envelope(payload_base64="YQ==")] * 2})
    first, second = (await call("post", "/queues/{queue}/claim", {"max_messages": 2}))["deliveries"]
    await call("post", "/receipts/{receipt}/extend", receipt=first["receipt"])
    items = [{"receipt": second["receipt"], "action": action} for action in ("extend", "reject", "ack")]
    await call("post", "/receipts/batch", {"items": items})
    await queue.ack(first, result=1)
    await call("get", "/queues/{queue}/messages/{operation_id}", operation_id="a")
    await call("put", "/queues/{queue}")
    for path in "/health", "/ready", "/queues", "/queues/{queue}", "/queues/{queue}/messages":
        await call("get", path)
    await call("post", "/queues/{queue}/redrive", {"state": "failed"})
    await call("delete", "/queues/{queue}")


async def test_the_docs_page_needs_no_internet(http):
    page = await http.get("/docs")

    assets = re.findall(r'(?:src|href)="([^"]+)"', page.text)

    assert assets and "openapi.json" in page.text
    for asset in assets:
        assert "//" not in asset
        assert (await http.get(asset)).status_code == 200
