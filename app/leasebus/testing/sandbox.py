"""The service, on a thread of the test's process."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
from pydantic import SecretStr

from leasebus.client import Bus, Client, Envelope, Kind, Worker
from leasebus.client.blocking import run, start, wait_for
from leasebus.client.transactional.drivers import driver_for
from leasebus.model import raw_json
from leasebus.model.times import from_seconds
from leasebus.server import Service, running
from leasebus.settings import Settings

_ENVELOPE = msgspec.json.Decoder(Envelope)


class Sandbox:
    """Its methods block, and may be called from sync and async tests alike."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        # Constructing skips the environment, whose settings are meant for a real service.
        settings = Settings.model_construct(database_url=SecretStr(f"sqlite:///{folder / 'leasebus.db'}"), port=0)
        started: Future[Service] = Future()
        ending: Future[None] = Future()

        async def serve() -> None:
            async with running(settings) as service:
                self._loop = asyncio.get_running_loop()
                started.set_result(service)
                await asyncio.wrap_future(ending)

        serving = cleanup.enter_context(ThreadPoolExecutor(1, "leasebus-service")).submit(asyncio.run, serve())
        serving.add_done_callback(lambda _: started.cancel())
        cleanup.callback(serving.result)  # raises what kept it from starting
        cleanup.callback(ending.set_result, None)
        self._service = started.result()
        self.url = self._service.url
        self.client = cleanup.enter_context(Client(self.url))

    def connect(self, bus: Bus) -> None:
        """Have a bus use this service until the test ends."""
        if bus.messages.client is None or bus.messages.client.url != self.url:
            self._cleanup.callback(setattr, bus.messages, "client", bus.messages.client)
            client = bus.connect(self.url)
            self._cleanup.callback(lambda: wait_for(client.close()))

    def drain(self, bus: Bus, *queues: str) -> int:
        """Run the bus's handlers until nothing is ready, and return how many deliveries that took."""
        return wait_for(self._worker(bus, queues).drain())

    def work(self, bus: Bus, *queues: str) -> None:
        """Run the bus's handlers in the background until the test ends, as waiting for a result needs."""
        worker = self._worker(bus, queues)

        async def stop() -> None:
            worker.stop()

        self._cleanup.callback(start(worker.run()).result)
        self._cleanup.callback(lambda: wait_for(stop()))

    def empty_outbox(self, connection: Any) -> int:
        """Send and delete the outbox rows that a sync connection sees, committed or not. Returns their number.

        A row that would be refused raises instead.
        """
        driver = driver_for(connection)
        rows = run(driver.execute, "SELECT id, queue, envelope FROM leasebus_outbox ORDER BY id").rows
        for id, queue, text in rows:
            message = raw_json.decode(_ENVELOPE, text)
            if queue is None:
                (self.client.publish if message.kind is Kind.EVENT else self.client.dispatch)(message)
            else:
                self.client.send(queue if isinstance(queue, str) else queue.decode(), message)
            run(driver.execute, "DELETE FROM leasebus_outbox WHERE id = ?", [id])
        return len(rows)

    def advance(self, seconds: float) -> None:
        """Move the service's clock, so that delays, backoffs and leases end without waiting."""
        self._service.queues.database.clock_offset += from_seconds(seconds)
        self._loop.call_soon_threadsafe(self._service.queues.invalidate)

    def _worker(self, bus: Bus, queues: tuple[str, ...]) -> Worker:
        self.connect(bus)
        return Worker(bus, queues or None, grace_seconds=1)
