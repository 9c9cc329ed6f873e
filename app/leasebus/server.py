"""Wiring: one process of the service, from its settings to its socket."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe

import uvicorn
import uvloop
from opentelemetry.trace import Tracer

from leasebus.api.access import Access, check_exposure
from leasebus.api.call import Services
from leasebus.api.connection import Connection
from leasebus.api.gateway import Gateway
from leasebus.api.metrics import Metrics, MetricsFile
from leasebus.api.pages import create_pages
from leasebus.api.routes import ROUTES
from leasebus.api.spans import Spans
from leasebus.bus import Bus
from leasebus.model.errors import StartupError
from leasebus.queues import Queues
from leasebus.settings import Settings
from leasebus.store.connect import database_at
from leasebus.store.database import Database
from leasebus.store.migrations import migrate
from leasebus.tracing import tracing
from leasebus.transports import Transports

log = logging.getLogger("leasebus")

_KEEP_ALIVE_SECONDS = 620  # longer than load balancers keep a connection, so that they are the ones to close it


@dataclass
class Service:
    url: str
    queues: Queues
    bus: Bus


class _Http(uvicorn.Server):
    """A server that leaves signals to us: waiting requests must be answered before it waits for them."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self.leaving = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        """Its own wakes ten times a second, for the `Date` header and to see whether to exit."""
        self.listening.set()
        await self.leaving.wait()


def admin_key(settings: Settings) -> str | None:
    return settings.admin_key.get_secret_value().strip() if settings.admin_key else None


def listen(settings: Settings, *, reuse_port: bool = False) -> socket.socket:
    check_exposure(settings.host, admin_key(settings))
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (settings.host, settings.port), family=family, backlog=4096, reuse_port=reuse_port
        )
    except OSError as error:
        raise StartupError(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def migrated(settings: Settings) -> AsyncIterator[Database]:
    url = settings.database_url.get_secret_value()
    database = database_at(url, settings.database_connections, settings.database_timeout_seconds)
    await database.open()
    try:
        await migrate(database)
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def running(
    settings: Settings,
    listener: socket.socket | None = None,
    metrics_file: MetricsFile | None = None,
    tracer: Tracer | None = None,
) -> AsyncIterator[Service]:
    """Serve on the current event loop. Leaving answers the waiting requests and finishes the writes in flight."""
    check_exposure(settings.host, admin_key(settings))
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(migrated(settings))
        listener = stack.enter_context(listener or listen(settings))
        queues = await Queues.on(database, settings.limits)
        bus = Bus(queues)
        transports = Transports(settings.transports, queues, bus)
        metrics = Metrics(queues, transports, metrics_file)
        services = Services(queues, bus, Access(admin_key(settings), queues), transports, metrics)
        gateway = Gateway(services, ROUTES, create_pages(ROUTES))
        gateway.on_answer = metrics.counters.on_answer
        stack.push_async_callback(queues.stop)
        await queues.start()
        bus.start()
        stack.push_async_callback(transports.stop)
        transports.start()
        metrics.start()

        http = _Http(
            uvicorn.Config(
                Spans(gateway, tracer) if tracer else gateway,
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # paths hold receipts
                proxy_headers=False,
                server_header=False,
                date_header=False,
                backlog=4096,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=round(settings.database_timeout_seconds) + 1,
            )
        )
        url = url_of(listener)
        serving = asyncio.create_task(http.serve([listener]))
        await http.listening.wait()
        try:
            yield Service(url, queues, bus)
        finally:
            queues.stop_waiting()
            http.leaving.set()
            await serving


def serve(
    settings: Settings,
    listener: socket.socket | None = None,
    supervisor: Pipe | None = None,
    metrics_file: MetricsFile | None = None,
) -> None:
    """Serve in this process until SIGTERM or SIGINT, or until its supervisor is gone."""

    async def until_stopped(tracer: Tracer | None) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def orphaned(pipe: Pipe) -> None:
            loop.remove_reader(pipe.fileno())
            stop.set()

        async with running(settings, listener, metrics_file, tracer) as service:
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
            # What exists by now lives for good, and requests make few cycles: collect less, and less often.
            gc.freeze()
            gc.set_threshold(20_000)
            if supervisor:
                with suppress(BrokenPipeError):  # it is gone already, as the reader will find
                    supervisor.send(None)
                loop.add_reader(supervisor.fileno(), orphaned, supervisor)
            else:
                log.info("Leasebus is serving on %s", service.url)
            await stop.wait()

    with suppress(ValueError, OSError):  # every waiting claim is a socket, and the usual soft limit is 1,024
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tracing("leasebus") as tracer:
        uvloop.run(until_stopped(tracer))
