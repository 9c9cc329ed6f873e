"""Loaded by Schemathesis: keeps its waits short, leads it to things that exist, and records the statuses it saw."""

import os
from collections import Counter
from contextlib import suppress

import requests
import schemathesis

SHORT_WAIT = 0.001
EXAMPLE_ID = "order-7-charge"
service = requests.Session()
service.trust_env = False
service.headers["Authorization"] = f"Bearer {os.environ['LEASEBUS_API_KEY']}"
calls = Counter()


def call(method, path, body):
    response = service.request(method, os.environ["LEASEBUS_URL"] + path, json=body, timeout=60)
    response.raise_for_status()
    return response.json()


def existing(path, name):
    """Make what the path names, and return its parameters. Random ones would meet little but 404."""
    subject = path.split("/")[1]
    if subject in ("queues", "receipts"):
        call("POST", f"/queues/{name}/messages", {"name": "a", "operation_id": name, "payload": [None]})
    if subject == "receipts":
        return {"receipt": call("POST", f"/queues/{name}/claim", {})["deliveries"][0]["receipt"]}
    if subject == "flows":
        call("POST", f"/queues/{name}/messages", {"name": "a", "operation_id": name, "flow": {"id": name}})
    if path.endswith("/amend"):
        receipt = call("POST", f"/queues/{name}/claim", {})["deliveries"][0]["receipt"]
        call("POST", "/receipts/batch", {"items": [{"receipt": receipt, "action": "reject"}]})
    if subject == "routes":
        call("PUT", f"/routes/{name}", {"match": {"kind": "event", "name": name}, "queue": name})
    if subject == "message-types":
        call("PUT", f"/message-types/{name}/1", {"schema": {"type": "object"}})
    if subject == "schedules":
        call("PUT", f"/schedules/{name}", {"cron": "0 0 1 1 *", "message": {"name": "a"}})
    if subject == "keys":
        call("POST", "/keys", {"name": name, "grants": [{"actions": ["read"], "queues": ["*"]}]})
    return {"version": 1} | dict.fromkeys(("queue", "operation_id", "route", "schedule", "name", "id"), name)


def shorten_wait(fields):
    """Waits that the service must refuse are left as they are."""
    with suppress(KeyError, TypeError, ValueError, OverflowError, IndexError):
        wait = fields["wait_seconds"]
        if SHORT_WAIT < float(wait[0] if isinstance(wait, list) else wait) <= 60:
            fields["wait_seconds"] = SHORT_WAIT


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path == "/queries" and (case.query or {}).get("wait_seconds") in (None, []):
        case.query = {**(case.query or {}), "wait_seconds": SHORT_WAIT}
    shorten_wait(case.query)
    shorten_wait(case.body)
    calls[case.operation.label] += 1
    if calls[case.operation.label] % 2 == 0:
        return
    fresh = f"fresh-{calls.total()}"
    if case.path_parameters:
        made = existing(case.path, fresh)
        case.path_parameters = {name: made[name] for name in case.path_parameters}
    if isinstance(case.body, dict) and case.body.get("operation_id") == EXAMPLE_ID:
        case.body = case.body | {"operation_id": fresh}  # or all but the first would be conflicts
        if "name" in case.body:
            case.body["name"] = fresh


@schemathesis.hook
def after_call(context, case, response):
    with open("statuses.txt", "a") as statuses:
        print(case.method.upper(), case.path, response.status_code, file=statuses)
