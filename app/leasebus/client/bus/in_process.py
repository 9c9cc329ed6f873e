"""The bus without a service. Messages wait in memory for the end of their scope, so nothing is durable."""

import asyncio
import logging
import os
import traceback
from collections import deque
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache

from msgspec import UNSET

from leasebus.model.envelope import Envelope, prepare
from leasebus.model.errors import invalid
from leasebus.model.limits import Limits
from leasebus.model.states import Cause, Kind

from ..blocking import is_blocking, run, wait_for
from ..errors import MessageFailed
from ..handling.outcomes import NoHandler
from ..tracing import traced
from .handlers import Handlers

log = logging.getLogger("leasebus.bus")

_LIMITS = Limits()


class Job:
    """A message that is handled once, by whoever needs it first."""

    def __init__(self, handlers: Handlers, envelope: Envelope) -> None:
        prepare(envelope, (), _LIMITS)  # what the service would refuse must not work here
        for field in "delay_seconds", "available_at", "debounce", "flow":
            if getattr(envelope, field):
                raise invalid("", field, "needs the service: in process, nothing waits.")
        self._handlers = handlers
        self._envelope = traced(envelope)
        self._outcome: Future[bytes | MessageFailed] = Future()  # not asyncio's: the waiter may be on another loop
        self._started = False

    async def accept(self) -> None:
        """Wait for the end of the scope; outside one, run now."""
        _warn_once()
        async with Scope(nested=False) as scope:
            scope.jobs.append(self)

    async def result(self, timeout_seconds: float) -> bytes:
        async with Scope(nested=False):
            await self.run()
        if not self._outcome.done() and not is_blocking():  # someone else is running it
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._outcome)), timeout_seconds)
        outcome = self._outcome.result(timeout_seconds)
        if isinstance(outcome, MessageFailed):
            raise outcome
        return outcome

    async def run(self) -> None:
        if self._started:
            return
        if is_blocking() and self._handlers.needs_loop(self._envelope):
            wait_for(self.run())
            return
        self._started = True
        envelope = self._envelope
        try:
            handled = await self._handlers.run(envelope)
            follow_ups = [Job(self._handlers, each) for each in handled.send]
        except BaseException as error:
            failure = MessageFailed(envelope, Cause.REJECTED, traceback.format_exc())
            failure.__cause__ = error
            self._outcome.set_result(failure)
            if not isinstance(error, Exception):
                raise
            if not (isinstance(error, NoHandler) and envelope.kind is Kind.EVENT):
                log.exception("%s %s failed in process, and is not kept", envelope.name, envelope.operation_id)
        else:
            self._outcome.set_result(b"null" if handled.result is UNSET else bytes(handled.result))
            for job in follow_ups:
                await job.accept()


@cache
def _warn_once() -> None:
    log.warning(
        "Leasebus messages are handled in this process. This is not durable: a crash or a failing handler loses them."
    )


class Scope:
    """A `with` or `async with` block, at whose end the messages sent in it are handled."""

    def __init__(self, *, nested: bool = True) -> None:
        """Unless `nested`, the block joins the scope around it, if there is one."""
        self._nested = nested
        self.jobs: deque[Job] = deque()
        self._open = False
        self._pid = os.getpid()

    def __enter__(self) -> "Scope":
        outer = _scope.get()
        # A task may outlive the scope that it was started in, and a forked child never comes to its end.
        if outer and outer._open and outer._pid == self._pid and not self._nested:
            return outer
        self._open = True
        self._token = _scope.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._is_due(kind):
                run(self._run_jobs)
        finally:
            self._close()

    async def __aenter__(self) -> "Scope":
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._is_due(kind):
                await self._run_jobs()
        finally:
            self._close()

    def _is_due(self, ended_by: type[BaseException] | None) -> bool:
        # An error later in the block does not take back a send, as it would not on the service.
        return bool(self.jobs) and (ended_by is None or issubclass(ended_by, Exception))

    async def _run_jobs(self) -> None:
        while self.jobs:
            await self.jobs.popleft().run()

    def _close(self) -> None:
        if self._open:
            self._open = False
            _scope.reset(self._token)
        if self.jobs:
            log.error("Messages lost in process, because their scope was interrupted: %d", len(self.jobs))


_scope: ContextVar[Scope | None] = ContextVar("leasebus_scope", default=None)
