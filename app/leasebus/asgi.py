"""Leasebus as an ASGI application, for any server to run or another application to mount."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from leasebus.api.access import check_admin_key
from leasebus.api.gateway import Gateway
from leasebus.api.metrics import MetricsFile
from leasebus.api.pages import create_pages
from leasebus.api.routes import ROUTES
from leasebus.api.spans import traced
from leasebus.service import admin_key, started
from leasebus.settings import Settings, load_settings
from leasebus.sqs import FrontEnd

__all__ = ["Settings", "create_app", "mount"]


def create_app(settings: Settings | None = None) -> FastAPI:
    """A FastAPI application whose lifespan runs the service.

    What `settings` leaves unset comes from the `LEASEBUS_` variables, and then from the configuration file.
    Raises StartupError if a setting is wrong.
    """
    if settings is None or settings.config:
        settings = load_settings(**(settings.model_dump(exclude_unset=True) if settings else {}))
    return build_app(settings)


def build_app(settings: Settings, metrics_file: MetricsFile | None = None) -> FastAPI:
    """`create_app` for `leasebus serve`, which has loaded its settings, and may be one of several workers."""
    check_admin_key(admin_key(settings))
    gateway = Gateway(ROUTES, settings.limits.body_bytes)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with started(settings, metrics_file) as services:
            app.state.services = services
            with gateway.serving(services), _on_stop_signal(services.queues.stop_waiting):
                yield

    app = create_pages(ROUTES, lifespan)
    # Older Starlette passes `app` by name.
    _add_innermost(app, lambda app: traced(FrontEnd(gateway, gateway.in_front_of(app))))
    return app


def mount(parent: Starlette, path: str, settings: Settings | None = None) -> FastAPI:
    """Serve Leasebus under `path` in a FastAPI or Starlette application, and return the mounted application.

    Starlette runs no lifespan of an application that is mounted, so this adds ours to the parent's. The service
    starts before the parent's own start-up code, and stops after its shutdown code.
    """
    app = create_app(settings)
    parents_lifespan = parent.router.lifespan_context

    @asynccontextmanager
    async def lifespan(outer: Starlette) -> AsyncIterator[Any]:
        async with app.router.lifespan_context(app), parents_lifespan(outer) as state:
            yield state

    parent.router.lifespan_context = lifespan
    parent.mount(path, app)
    return app


def _add_innermost(app: FastAPI, middleware: Callable[[ASGIApp], ASGIApp]) -> None:
    """Add middleware that all of the user's will wrap, and that handles its own errors.

    Where the user adds none, it goes in front of FastAPI's error handling instead, which saves 3% of a call's time.
    """
    build = app.build_middleware_stack

    def build_with_ours() -> ASGIApp:
        if not app.user_middleware:
            return middleware(build())
        app.user_middleware.append(Middleware(middleware))
        return build()

    app.build_middleware_stack = build_with_ours  # type: ignore[method-assign]


@contextmanager
def _on_stop_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Have SIGTERM and SIGINT run `callback`, as well as the server's own handlers.

    A server ends the lifespan only once every request has been answered, which a waiting claim could put off for
    a minute. ASGI has no event for the start of a shutdown, so the signal is the only notice.
    """
    loop = asyncio.get_running_loop()

    def handle(previous: Callable[[int, FrameType | None], Any], number: int, frame: FrameType | None) -> None:
        with suppress(RuntimeError):  # the loop has closed, and a later handler still calls this one
            loop.call_soon_threadsafe(callback)
        previous(number, frame)

    def restore(number: int, ours: object, previous: Any) -> None:
        if signal.getsignal(number) is ours:
            signal.signal(number, previous)

    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGINT:
            previous = signal.getsignal(number)
            if callable(previous) and threading.current_thread() is threading.main_thread():
                ours = partial(handle, previous)
                signal.signal(number, ours)
                stack.callback(restore, number, ours, previous)
        yield
