"""One process of `leasebus serve`: the application, on a socket of its own, until it is told to stop."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe

import uvicorn
import uvloop

from leasebus.api.access import check_exposure
from leasebus.api.call import Services
from leasebus.api.connection import Connection, Server
from leasebus.api.metrics import MetricsFile
from leasebus.asgi import build_app
from leasebus.bus import Bus
from leasebus.model.errors import StartupError
from leasebus.queues import Queues
from leasebus.service import admin_key
from leasebus.settings import Settings
from leasebus.tracing import tracing

log = logging.getLogger("leasebus")

_KEEP_ALIVE_SECONDS = 620  # longer than load balancers keep a connection, so that they are the ones to close it


@dataclass
class Service:
    url: str
    queues: Queues
    bus: Bus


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
async def running(
    settings: Settings,
    listener: socket.socket | None = None,
    metrics_file: MetricsFile | None = None,
    *,
    connection_limits: bool = True,
) -> AsyncIterator[Service]:
    """Serve on the current event loop. Leaving answers the waiting requests and finishes the writes in flight."""
    check_exposure(settings.host, admin_key(settings))
    app = build_app(settings, metrics_file)
    config = uvicorn.Config(
        app,
        http=Connection if connection_limits else "httptools",
        ws="none",
        lifespan="off",  # uvicorn would turn a StartupError into a traceback and an exit, so we run it below
        log_config=None,
        access_log=False,  # paths hold receipts
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(settings.database_timeout_seconds) + 1,
    )
    async with app.router.lifespan_context(app):
        services: Services = app.state.services
        with listener or listen(settings) as listener:
            http, url = Server(config), url_of(listener)
            serving = asyncio.create_task(http.serve([listener]))
            await http.listening.wait()
            try:
                yield Service(url, services.queues, services.bus)
            finally:
                services.queues.stop_waiting()
                http.leaving.set()
                await serving


def serve(
    settings: Settings,
    listener: socket.socket | None = None,
    supervisor: Pipe | None = None,
    metrics_file: MetricsFile | None = None,
    *,
    connection_limits: bool,
) -> None:
    """Serve in this process until SIGTERM or SIGINT, or until its supervisor is gone."""

    async def until_stopped() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def orphaned(pipe: Pipe) -> None:
            loop.remove_reader(pipe.fileno())
            stop.set()

        async with running(settings, listener, metrics_file, connection_limits=connection_limits) as service:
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
    with tracing("leasebus"):
        uvloop.run(until_stopped())
