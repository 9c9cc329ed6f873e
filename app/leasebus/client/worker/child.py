"""A handler process. It imports the application and runs what its supervisor sends, and holds no lease itself."""

import asyncio
import ctypes
import faulthandler
import gc
import logging
import os
import pickle
import pkgutil
import resource
import signal
import socket
import sys
from contextlib import suppress

import msgspec
import uvloop

from leasebus.model.delivery import SettleItem
from leasebus.model.errors import LeasebusError, StartupError

from ..bus.bus import Bus
from ..handling import django
from ..handling.threads import WatchedExecutor
from .channel import (
    HEARTBEAT_SECONDS,
    Assignment,
    Cancel,
    Channel,
    Interrupt,
    Leave,
    Loaded,
    NotLoaded,
    Order,
    Report,
    Start,
)
from .tasks import Tasks

log = logging.getLogger("leasebus.worker")

_PR_SET_PDEATHSIG = 1
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main() -> None:
    """The arguments are the descriptor of the channel's socket, and the assignment."""
    end = socket.socket(fileno=int(sys.argv[1]))
    end.set_inheritable(False)
    assignment = msgspec.json.decode(sys.argv[2], type=Assignment)
    del sys.argv[1:]
    if sys.platform == "linux":  # the closed channel says the same, but not to a process whose GIL is held
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    faulthandler.enable()
    with pkgutil.resolve_name(assignment.instrument)():
        _Process(assignment).run(end)


class _Process:
    """Made of callbacks, because a handler that cancels every task would end a task of ours."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._loop = uvloop.new_event_loop()
        self._loop.set_default_executor(WatchedExecutor())
        self._outcomes: list[SettleItem] = []
        self._progress: dict[str, msgspec.Raw] = {}
        self._signalled = False
        self._leaving = False

    def run(self, end: socket.socket) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.run_until_complete(self._open(end))
        try:
            bus = _load(self._assignment.target)  # outside the loop, where Django allows queries
            client = pickle.dumps(bus.connect(self._assignment.url))
        except (StartupError, LeasebusError) as error:
            self._channel.send(NotLoaded(str(error)))
            self._channel.close()
            self._loop.run_until_complete(self._channel.closed)
            return
        timeout_seconds = self._assignment.options.timeout_seconds
        self._tasks = Tasks(bus.handlers, timeout_seconds, self._ended, self._progress.__setitem__)
        self._catch_sigterm()
        gc.freeze()  # what the application imported lives for good, and full collections need not walk it
        self._channel.closed.add_done_callback(lambda _: os.killpg(0, signal.SIGKILL))  # the supervisor has died
        self._channel.send(Loaded(client, [*bus.queues], [*bus.handlers.time_limits(timeout_seconds).items()]))
        self._loop.call_soon(self._beat)
        while not self._leaving:
            # asyncio lets these two out of the loop when any task raises them, a handler's own tasks included.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.run_until_complete(bus.close())

    async def _open(self, end: socket.socket) -> None:
        self._channel = Channel(Order, self._obey)
        await self._channel.open(end)

    def _catch_sigterm(self) -> None:
        """systemd signals every process of a unit, and handlers must still get their grace.

        What a handler forks, such as a `multiprocessing.Pool`, must die of it as usual. It is blocked during a fork,
        or one that came before the child had restored the default would be lost.
        """

        def note(*_: object) -> None:
            self._signalled = True

        def unblock() -> None:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

        def restore() -> None:
            if signal.getsignal(signal.SIGTERM) is note:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            unblock()

        signal.signal(signal.SIGTERM, note)
        os.register_at_fork(
            before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
            after_in_parent=unblock,
            after_in_child=restore,
        )

    def _obey(self, order: Order) -> None:
        match order:
            case Start():
                for delivery in order.deliveries:
                    self._tasks.start(delivery, order.limits)
            case Interrupt():
                self._tasks.interrupt(order.receipt, lease_lost=order.lease_lost)
            case Cancel():
                self._tasks.cancel(order.receipt)
            case Leave():
                self._leaving = True
                self._loop.stop()

    def _ended(self, outcome: SettleItem) -> None:
        if not self._outcomes:
            self._loop.call_soon(self._report)
        self._outcomes.append(outcome)

    def _beat(self) -> None:
        self._loop.call_later(HEARTBEAT_SECONDS, self._beat)
        self._report()

    def _report(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
        self._channel.send(Report(self._progress, outcomes, self._tasks.stuck(), peak_bytes, self._signalled))
        self._progress.clear()


def _load(target: str) -> Bus:
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise StartupError(f"{target!r} is not module:object. For `bus` in shop/tasks.py, write shop.tasks:bus.")
    sys.path.insert(0, os.getcwd())
    try:
        django.set_up()
        bus = pkgutil.resolve_name(target)
    except Exception as error:
        if not isinstance(error, ModuleNotFoundError):
            log.exception("Importing %s failed", module)  # the fault is in the user's code, so say where
        raise StartupError(f"Cannot load {target}: {error}") from error
    if not isinstance(bus, Bus):
        raise StartupError(f"{target} is a {type(bus).__name__}, not a leasebus.client.Bus.")
    if not bus.handlers:
        raise StartupError(f"{target} has no handlers. Have {module} import the modules that define them.")
    return bus


if __name__ == "__main__":
    main()
