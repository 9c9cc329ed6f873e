"""Treating a handler as Django treats a request. Django is never imported unless the application uses it."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from .outcomes import Interrupted


def set_up() -> None:
    """Load the apps, which must be done before a module can import models."""
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        import django

        django.setup()


def in_use() -> bool:
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured


@contextmanager
def thread_connections() -> Iterator[None]:
    """Close this thread's connections if they are broken or past `CONN_MAX_AGE`, before a handler and after it."""
    from django.db import close_old_connections, connections, reset_queries

    reset_queries()
    close_old_connections()
    try:
        yield
    except Interrupted:
        connections.close_all()  # it may have come between a query and its answer
        raise
    finally:
        close_old_connections()


@asynccontextmanager
async def task_connections() -> AsyncIterator[None]:
    """Give this task's ORM calls a thread of their own, whose connections end with it, as under ASGI."""
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.db import connections

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()
