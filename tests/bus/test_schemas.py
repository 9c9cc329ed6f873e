"""What a schema can and cannot do to the service."""

import asyncio
import json
import socket
from contextlib import suppress

import psutil
import pytest

from tests.bus.api import Bus, type_path
from tests.support.api import answer, client, envelope, invalid, problem
from tests.support.service import start
from tests.support.waiting import until

pytestmark = pytest.mark.databases("sqlite")

SLOW_TO_COMPARE = [10**30 + number for number in range(30_000)]


def chain(length, link, last):
    """A schema of definitions that each refer to the next."""
    definitions = {str(number): link({"$ref": f"#/$defs/{number + 1}"}) for number in range(length)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(length): last}}


async def put(http, schema):
    return await http.put(type_path("a"), content=f'{{"schema":{schema}}}')


async def send(http, payload, id="a"):
    return await http.post("/commands", content=f'{{"name":"a","operation_id":"{id}","payload":{payload}}}')


def checkers():
    """The processes that run schemas for the services in this one, each before its fork."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "schema_process" in " ".join(process.cmdline()):
                found.append(process)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_bad_type_is_refused_by_field(http):
    for field, schema in [
        ("schema", '"object"'),
        ("schema.type", '{"type":"text"}'),
        ("schema.properties.age.minimum", '{"properties":{"age":{"minimum":"0"}}}'),
        ("schema.pattern", '{"pattern":"("}'),
        ("schema", '{"$ref":"#/$defs/absent"}'),
        ("schema", '{"not":' * 101 + "{}" + "}" * 101),
    ]:
        assert invalid(await put(http, schema)) == field
    problem(await put(http, json.dumps({"description": "x" * 300_000})), 413, "too_large")
    for version in ("0", "one", "1.5", "null", str(2**31), "9" * 5000):
        assert invalid(await http.put(type_path("a", version))) == "version"
    assert invalid(await http.put(type_path("a\0"))) == "name"
    assert answer(await http.get("/message-types")) == {"message_types": []}


async def test_a_schema_reads_no_file_and_opens_no_connection(http, tmp_path):
    (tmp_path / "pet.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for address in ((tmp_path / "pet.json").as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/pet.json"):
            for schema in ({"$ref": address}, {"$schema": address}, {"$id": f"{address}x", "$ref": "pet.json"}):
                assert invalid(await put(http, json.dumps(schema))) == "schema"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_numbers_drafts_formats_and_patterns_mean_what_they_say(http):
    big = 10**30
    draft_4 = '"$schema":"http://json-schema.org/draft-04/schema#"'
    for number, (schema, good, bad) in enumerate(
        [
            (f'{{"maximum":{big}}}', big, big + 1),
            ('{"maximum":0.10000000000000000001}', "0.10000000000000000001", "0.10000000000000000002"),
            ('{"multipleOf":0.01}', "19.99", "19.999"),
            ('{"multipleOf":7}', "7e999999999", "1e999999999"),
            (f'{{{draft_4},"minimum":0,"exclusiveMinimum":true}}', 1, 0),
            ('{"format":"date"}', '"2024-02-29"', '"2023-02-29"'),
            ('{"pattern":"^(?!cat)"}', '"dog"', '"cat"'),
            ('{"pattern":"^(a+)+$"}', '"aaa"', f'"{"a" * 5000}b"'),
            ('{"pattern":"^(a|a?)+\\\\1$"}', '"aa"', f'"{"a" * 100}b"'),
            ('{"type":"array","items":{"$ref":"#"}}', "[[[]]]", "[[[1]]]"),
            ('{"$ref":"#","type":"integer"}', 1, '"loop"'),
        ]
    ):
        assert schema in (await put(http, schema)).text
        answer(await send(http, good, f"good-{number}"), 202)
        assert invalid(await send(http, bad)).startswith("payload"), schema


@pytest.mark.parametrize(
    ("schema", "payload"),
    [
        (chain(40, lambda next: {"anyOf": [next, next]}, {"type": "string"}), ["x" * 900_000]),
        (chain(3000, lambda next: {"allOf": [next]}, {"items": {"$ref": "#"}}), json.loads("[" * 55 + "]" * 55)),
        ({"uniqueItems": True}, SLOW_TO_COMPARE),
    ],
    ids=["memory", "stack", "time"],
)
async def test_a_check_that_asks_too_much_is_refused_and_its_neighbours_pass(bus, http, schema, payload):
    await bus.register(schema={"type": "null"})
    answer(await put(http, json.dumps(schema)))

    _, refused, _ = await asyncio.gather(bus.command(), send(http, json.dumps(payload)), bus.command())

    assert "Simplify the schema" in problem(refused, 422, "invalid_request")["detail"]
    answer(await send(http, '"fine"'), 202)


async def test_runaway_checks_hold_up_no_other_and_start_few_processes(bus, http, queue):
    answer(await put(http, '{"uniqueItems": true}'))
    delivery = await queue.deliver()
    runaways = [asyncio.create_task(send(http, json.dumps(SLOW_TO_COMPARE))) for _ in range(8)]
    await until(lambda: len(checkers()) == 6)  # one has outgrown both smaller allowances

    answer(await send(http, [1, 2], "of-the-same-type"), 202)
    await queue.ack(delivery, send=[envelope(name="a", payload=[3])])
    await bus.register(schema={"type": "null"})
    assert invalid(await bus.post("/commands", payload=1)) == "payload"

    assert not any(runaway.done() for runaway in runaways)
    assert len(checkers()) <= 6

    def refused_once_killed():  # rather than wait 2 s for each
        for checker in checkers():
            with suppress(psutil.NoSuchProcess):
                checker.kill()
        return all(runaway.done() for runaway in runaways)

    await until(refused_once_killed)
    assert {runaway.result().status_code for runaway in runaways} <= {422, 503}


async def test_a_check_that_outgrows_the_smaller_allowances_still_gets_its_answer(http):
    answer(await put(http, '{"uniqueItems": true}'))
    answer(await send(http, SLOW_TO_COMPARE[:1000]), 202)
    assert len(checkers()) > 2
    refusal = problem(await send(http, SLOW_TO_COMPARE[:1000] + SLOW_TO_COMPARE[999:1000], "b"), 422, "invalid_request")
    assert "non-unique" in refusal["detail"]


async def test_the_process_starts_when_needed_is_replaced_if_killed_and_ends_with_the_service(database_url):
    async with start(database_url) as service, client(service.url) as http:
        bus = Bus(http)
        await bus.register("kind.only", kind="command")
        await bus.command(name="kind.only")
        assert checkers() == []

        await bus.register(schema={"type": "null"})
        parent, fork = checkers()
        fork.suspend()
        checked = asyncio.create_task(bus.command())
        await bus.command(name="kind.only")
        assert not checked.done()
        fork.kill()
        await checked
        parent, fork = checkers()
        parent.kill()
        assert invalid(await bus.post("/commands", payload=1)) == "payload"
        await until(lambda: has_ended(fork))
        await bus.command()
        last = checkers()

    assert last
    await until(lambda: all(map(has_ended, last)))


async def test_concurrent_checks_each_get_their_own_answer(bus):
    await bus.register(schema={"multipleOf": 2})
    responses = await asyncio.gather(*(bus.post("/commands", payload=number) for number in range(30)))
    assert [response.status_code for response in responses] == [202, 422] * 15
