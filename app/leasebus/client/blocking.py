"""The synchronous face of the SDK.

Each call is written once, as a coroutine. `run` steps it on the caller's own thread, with no event loop, and the few
places that wait see `is_blocking()` and block instead. So a sync call is plain blocking code, which gevent can patch
and a fork can inherit.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

A = TypeVar("A")
A_co = TypeVar("A_co", covariant=True)
P = ParamSpec("P")
R = TypeVar("R")

_THREAD = "leasebus-client"

_depth = ContextVar("leasebus_blocking_calls", default=0)


def is_blocking() -> bool:
    """Whether this code is being stepped by `run`, and so must block rather than wait on an event loop."""
    return _depth.get() > 0


def is_nested() -> bool:
    """Whether this blocking call has interrupted another on its thread, as a signal handler's may."""
    return _depth.get() > 1


def run(function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R:
    token = _depth.set(_depth.get() + 1)
    try:
        steps = function(*args, **kwargs).__await__()
        try:
            next(steps)
        except StopIteration as finished:
            result: R = finished.value
            return result
        steps.close()
        raise RuntimeError("A sync Leasebus call came to something that needs an event loop. Use the async call.")
    finally:
        _depth.reset(token)


async def sleep(seconds: float) -> None:
    if is_blocking():
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


class Blocking(Generic[A_co]):
    """Stands for an asynchronous object."""

    def __init__(self, twin: A_co) -> None:
        self._twin = twin


def blocking(method: Callable[Concatenate[A, P], Awaitable[R]]) -> Callable[Concatenate[Blocking[A], P], R]:
    """A method of a `Blocking` class, with the signature and docstring of its twin's."""

    @wraps(method)
    def call(self: Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run(method, self._twin, *args, **kwargs)

    return call


class _Background:
    """An event loop for sync code that has to run handlers. Calls to the service never start it."""

    def __init__(self) -> None:
        self.forget()
        if hasattr(os, "register_at_fork"):  # a forked child has no such thread, and must not share its sockets
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name=_THREAD, daemon=True).start()
            return self._loop


_background = _Background()


def start(coroutine: Coroutine[Any, Any, R]) -> Future[R]:
    """Run a coroutine on the background loop, in a copy of the caller's context."""
    token = _depth.set(0)
    try:
        return asyncio.run_coroutine_threadsafe(coroutine, _background.loop())
    finally:
        _depth.reset(token)


def wait_for(coroutine: Coroutine[Any, Any, R]) -> R:
    if threading.current_thread().name == _THREAD:
        coroutine.close()
        raise RuntimeError("A blocking Leasebus call in an async handler would never end. Await the async one.")
    future = start(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, the work must not go on
