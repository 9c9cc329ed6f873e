"""A Django project's handlers, on a real PostgreSQL server."""

import pytest
from sqlalchemy import make_url

from leasebus.client import State, from_json

SETTINGS = """
INSTALLED_APPS = ["django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None, **%r}}
"""

TASKS = """
from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType  # which needs django.setup()
from django.db import connection
from pydantic import BaseModel
from leasebus.client import Bus, command

bus = Bus()

def backend(metadata):
    with connection.cursor() as cursor:
        if metadata.operation_id.endswith("dropped") and metadata.attempt == 1:
            cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]

@command("sync")
class Sync(BaseModel): ...

@command("async")
class Async(BaseModel): ...

@bus.handler
def on_thread(command: Sync, metadata):
    return backend(metadata)

@bus.handler
async def on_task(command: Async, metadata):
    return await sync_to_async(backend)(metadata)
"""


@pytest.fixture
def postgresql(postgresql_host):
    with postgresql_host.database() as text:
        url = make_url(text)
        yield {"NAME": url.database, "USER": url.username, "PASSWORD": url.password, "HOST": url.host, "PORT": url.port}


async def test_a_dropped_connection_costs_one_attempt(site, client, postgresql):
    (site.folder / "project_settings.py").write_text(SETTINGS % postgresql)
    (site.folder / "tasks.py").write_text(TASKS)
    await client.put_queue("messages", backoff_seconds=0)
    await site.work("--concurrency", 1, target="tasks:bus", env={"DJANGO_SETTINGS_MODULE": "project_settings"})

    ended = {}
    for name in "sync", "async":
        for step in "first", "second", "dropped", "later":
            await site.send(name, f"{name}-{step}")
            ended[name, step] = await site.finished(f"{name}-{step}")

    assert {each.state for each in ended.values()} == {State.COMPLETED}
    assert [each.attempt for each in ended.values()] == [1, 1, 2, 1] * 2
    assert from_json(ended["sync", "first"].result) == from_json(ended["sync", "second"].result)  # CONN_MAX_AGE holds
