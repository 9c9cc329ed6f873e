"""A supervisor's health port: `/health`, `/ready` and `/metrics`."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import AF_INET, AF_INET6

from leasebus.model.errors import StartupError

from .consumer import Consumer
from .jobs import Job, Jobs
from .pool import Pool

try:
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
except ImportError:
    raise StartupError("--health-port needs a package: pip install prometheus-client") from None

_BUCKETS = 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800


class _Metrics:
    """`collect` runs on a thread of the server, so it copies what the event loop changes."""

    def __init__(self, jobs: Jobs, pool: Pool) -> None:
        self._jobs = jobs
        self._pool = pool
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._outcomes = Counter(
            "leasebus_worker_deliveries", "Deliveries, by outcome.", ["queue", "outcome"], registry=self.registry
        )
        self._seconds = Histogram(
            "leasebus_worker_handler_seconds", "Handlers' times.", ["queue"], buckets=_BUCKETS, registry=self.registry
        )
        jobs.observers.append(self._observe)

    def _observe(self, job: Job) -> None:
        outcome = job.outcome.action.value if job.outcome and not job.lease_lost else "lease_lost"
        self._outcomes.labels(job.delivery.queue, outcome).inc()
        if job.started_at:
            self._seconds.labels(job.delivery.queue).observe(time.monotonic() - job.started_at)

    def collect(self) -> Iterator[Metric]:
        processes = self._pool.processes.copy()
        for name, description, value in (
            ("running", "Handlers running.", sum(len(each.running) for each in processes)),
            ("held", "Leases held.", len(self._jobs.held)),
            ("processes", "Handler processes.", len(processes)),
            ("peak_bytes", "The largest handler process.", max((each.peak_bytes for each in processes), default=0)),
        ):
            yield GaugeMetricFamily(f"leasebus_worker_{name}", description, value)
        replaced = CounterMetricFamily("leasebus_worker_replacements", "Processes replaced.", labels=["cause"])
        for cause, count in dict(self._pool.replaced).items():
            replaced.add_metric([cause], count)
        yield replaced


@contextmanager
def serving_health(address: tuple[str, int], consumer: Consumer, jobs: Jobs, pool: Pool) -> Iterator[None]:
    metrics = _Metrics(jobs, pool)

    def why_not_ready() -> str | None:
        if consumer.stopping:
            return "The worker is stopping."
        if not pool.processes:
            return "No handler process is running."
        return "The service does not answer." if consumer.unreachable else None

    class Answers(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
                case "/ready" if problem := why_not_ready():
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
                case "/health" | "/ready":
                    self._answer(HTTPStatus.OK, b"OK\n")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"There are /health, /ready and /metrics.\n")

        def _answer(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would fill the log."""

    class Server(ThreadingHTTPServer):
        address_family = AF_INET6 if ":" in address[0] else AF_INET

    try:
        server = Server(address, Answers)
    except OSError as error:
        raise StartupError(f"Cannot listen on port {address[1]} of {address[0]}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="leasebus-health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
