"""PostgreSQL's one-statement shortcuts store and answer just what the general path does."""

import asyncio
from random import Random

import pytest

from leasebus.queues.maintenance import Maintenance
from leasebus.store.database import Shortcuts
from leasebus.store.dialects.postgresql import PostgreSQL
from leasebus.store.tables import messages, notes, states
from tests.support.api import Queue, answer, client, envelope
from tests.support.service import Clock, start
from tests.support.sql import execute

TICK = 3600
TIMES = {"at", "sent_at", "expires_at", "dies_at"}
RANDOM = {"token", "claim_key", "receipt"}


async def traffic(service, http):
    """The same requests every time, and what they were answered."""
    random, answers, receipts = Random(7), [], []
    queues = [Queue(http, "a"), Queue(http, "b")]
    for turn in range(25):
        for queue in queues:
            batch = [
                envelope(
                    f"{turn}-{n}",
                    **random.choice([{"payload": [turn]}, {"payload_base64": "AA=="}, {"metadata": {"n": n}}]),
                    **random.choice([{}, {}, {"group": "g"}, {"kind": "query"}]),
                    priority=random.choice([0, 4, 9]),
                    delay_seconds=random.choice([0, 0, TICK]),
                    ttl_seconds=random.choice([None, None, TICK, 3 * TICK]),
                    max_attempts=random.choice([None, 1, 2]),
                )
                for n in random.choices(range(50), k=4)
            ]
            answers.append((await queue.post("messages/batch", messages=batch)).status_code)
        terms = {"lease_seconds": random.choice([1, 2]) * TICK, "claim_id": random.choice([None, str(turn)])}
        for claim in await asyncio.gather(*(queue.claim(4, **terms) for queue in queues)):
            receipts += [delivery.pop("receipt") for delivery in claim]
            answers += [{name: value for name, value in each.items() if not name.endswith("_at")} for each in claim]
        items = [
            {"receipt": receipt, **random.choice([{"action": "ack"}, {"action": "ack", "result": turn}])}
            for receipt in random.choices(receipts[-16:], k=5)
        ]
        answers.append(answer(await http.post("/receipts/batch", json={"items": items})))
        answers.append((await queues[0].act({"receipt": random.choice(receipts)}, "release")).status_code)
        if turn % 3 == 2 and turn < 22:
            Clock(service).advance(TICK)
        await service.queues.maintenance.run_once()
    return answers


async def stored(url):
    """Every row, with times rounded to ten minutes since the first send, and ids replaced by their order."""
    tables = [await execute(url, table.select().order_by(*table.primary_key)) for table in (messages, states, notes)]
    began = tables[0][0].sent_at
    order = {row.id: position for position, row in enumerate(tables[0])}

    def comparable(column, value):
        if value is not None and column in TIMES:
            return round((value - began) / 600e6)
        if column in {"id", "message_id"}:
            return order[value]
        return value is not None if column in RANDOM else value

    return [
        {column: comparable(column, value) for column, value in row._mapping.items()} for rows in tables for row in rows
    ]


async def outcome(host):
    with host.database() as url:
        async with start(url) as service, client(service.url) as http:
            answers = await traffic(service, http)
        return answers, await stored(url)


@pytest.mark.manual_maintenance
async def test_shortcuts_agree_with_the_general_path_on_postgresql(postgresql_host, monkeypatch):
    monkeypatch.setattr(Maintenance, "start", lambda *_: None)  # both runs do theirs at the same points
    taken = set()

    def noting(name, shortcut):
        def noted(*arguments):
            taken.add(name)
            return shortcut(*arguments)

        return noted

    noted = {name: noting(name, shortcut) for name, shortcut in PostgreSQL.shortcuts._asdict().items()}
    monkeypatch.setattr(PostgreSQL, "shortcuts", Shortcuts(**noted))
    fused_answers, fused_rows = await outcome(postgresql_host)
    assert taken == set(Shortcuts._fields)

    taken.clear()
    monkeypatch.setattr(PostgreSQL, "shortcuts", Shortcuts())
    answers, rows = await outcome(postgresql_host)

    assert not taken
    assert fused_answers == answers
    assert fused_rows == rows
