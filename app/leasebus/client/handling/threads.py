"""Threads for sync handlers. Unlike an executor's, a call on one can be interrupted."""

import asyncio
import ctypes
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from .context import Handling, handling
from .outcomes import Interrupted

P = ParamSpec("P")
R = TypeVar("R")


class _ThreadCall:
    def __init__(self, function: Callable[[], Any], current: Handling) -> None:
        self._function = function
        self._current = current
        self._context = copy_context()
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()  # so that an interrupt cannot reach the thread's next call
        self._thread_id: int | None = None
        self._interrupted = False
        self.ended = asyncio.Event()
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            try:
                with self._lock:
                    if self._interrupted:
                        raise Interrupted
                    self._thread_id = threading.get_ident()
                self.result = self._context.run(self._function)
            finally:
                with self._lock:
                    self._thread_id = None
        except BaseException as error:
            self.error = error
        self._current.exit_if_forked(self.error)

    def report(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.ended.set)

    def interrupt(self) -> None:
        """Python raises it between two instructions, so a blocking call, such as a read, has to return first."""
        with self._lock:
            if self._thread_id and not self._interrupted:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._thread_id), ctypes.py_object(Interrupted)
                )
            self._interrupted = True


class _Threads:
    """As many as have ever been busy at once. They share one queue, so that quick calls need not each wake one."""

    def __init__(self) -> None:
        self.forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._calls: SimpleQueue[_ThreadCall] = SimpleQueue()
        self._idle: list[None] = []  # a count that threads can change without a lock

    def submit(self, call: _ThreadCall) -> None:
        try:
            self._idle.pop()
        except IndexError:
            # A daemon, so that one that is stuck does not keep the process alive.
            threading.Thread(target=self._serve, name="leasebus-handler", daemon=True).start()
        self._calls.put(call)

    def _serve(self) -> None:
        while True:
            call = self._calls.get()
            call.run()
            self._idle.append(None)  # before the report, or the next call would start a thread too many
            call.report()
            del call


_threads = _Threads()


async def on_thread(function: Callable[[], Any], current: Handling) -> Any:
    """Call a function on a thread. A cancellation interrupts it, and is raised only once it has ended."""
    call = _ThreadCall(function, current)
    _threads.submit(call)
    stop_by, cancelled = current.stop_by, None
    current.on_thread = True
    while not call.ended.is_set():
        try:
            await call.ended.wait()
        except asyncio.CancelledError as error:
            cancelled = error
            current.stop_by = min(current.stop_by, time.monotonic())
            call.interrupt()
    current.on_thread = False
    if cancelled:
        current.stop_by = stop_by  # it did stop, and middleware may call it again
        raise cancelled from call.error
    if call.error is not None:
        raise call.error
    return call.result


class WatchedExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread`, whose thread runs on when the handler that awaits it is cancelled."""

    def submit(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        future = super().submit(function, *args, **kwargs)
        if current := handling.get():
            current.executing.add(future)
            future.add_done_callback(current.executing.discard)
        return future


async def executor_calls_ended(current: Handling) -> None:
    current.stop_by = min(current.stop_by, time.monotonic())
    while running := current.executing.copy():
        with suppress(asyncio.CancelledError):
            await asyncio.gather(*map(asyncio.wrap_future, running), return_exceptions=True)
