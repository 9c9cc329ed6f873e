"""What the log looks like, and what never reaches it."""

import json
import sys

from sqlalchemy import make_url

from tests.operations.conftest import ADMIN_KEY, grant
from tests.support.api import Queue, answer, client, envelope
from tests.support.process import run
from tests.support.sql import execute

FORGERY = "one\n2027-01-01T00:00:00.000Z ERROR   two\x1b[2J"
SCRIPT = f"""
import logging, sys
from leasebus.logs import configure_logging
configure_logging("debug", sys.argv[1])
logging.getLogger("httpx").info("a URL with a token")
try:
    raise ValueError({FORGERY!r})
except ValueError as error:
    logging.getLogger("leasebus.test").debug("Quoting %s", error, exc_info=True)
"""


def test_quoted_text_cannot_forge_a_line_or_steer_the_terminal():
    output = run(sys.executable, "-c", SCRIPT, "text").stderr
    first, *traceback = output.splitlines()
    assert first.endswith(r"Z DEBUG   Quoting one\n2027-01-01T00:00:00.000Z ERROR   two\x1b[2J")
    assert traceback and all(line.startswith("    ") for line in traceback) and "\x1b" not in output


def test_json_is_one_object_a_line():
    [entry] = map(json.loads, run(sys.executable, "-c", SCRIPT, "json").stderr.splitlines())
    assert entry.keys() == {"time", "level", "logger", "pid", "message", "exception"}
    assert (entry["level"], entry["message"]) == ("debug", f"Quoting {FORGERY}")


async def test_no_secret_reaches_the_log_or_an_error_when_statements_fail(serve, database, database_url):
    password = make_url(database_url).password or "the-database-password"
    url = make_url(database_url).set(password=password) if database == "postgresql" else make_url(database_url)
    env = {"LEASEBUS_ADMIN_KEY": ADMIN_KEY, "LEASEBUS_LOG_LEVEL": "debug", "LEASEBUS_LOG_FORMAT": "json"}
    server = serve("--database-url", url.render_as_string(hide_password=False), env=env)
    async with client(server.url, ADMIN_KEY) as admin:
        request = {"name": "worker", "grants": [grant("send", "claim", queues=["*"])]}
        key = answer(await admin.post("/keys", json=request), 201)["key"]
    payload = "a-card-number"
    async with client(server.url, key) as http:
        queue = Queue(http)
        delivery = await queue.deliver(payload=payload)
        await execute(database_url, "DROP TABLE leasebus_messages", "DROP TABLE leasebus_notes")
        failures = [
            await queue.post("messages", **envelope(payload=payload)),
            await queue.act(delivery, "ack", result=payload),
        ]
    assert [failure.status_code for failure in failures] == [500, 500]
    server.terminate()

    entries = list(map(json.loads, server.output.splitlines()))
    assert "POST /receipts/{receipt}/ack failed" in [entry["message"] for entry in entries]
    said = server.output + "".join(failure.text for failure in failures)
    for secret in ADMIN_KEY, key, delivery["receipt"], payload, payload.encode().hex(), password:
        assert secret not in said
