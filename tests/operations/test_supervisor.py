"""`leasebus serve --workers N`, as real processes."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from leasebus.api.metrics.counters import Counters, MetricsFile, Report
from tests.operations.scraping import scrape
from tests.production.helpers import persist
from tests.production.proxy import Proxy
from tests.support.api import Queue, client
from tests.support.ports import free_port, is_listening
from tests.support.waiting import eventually, soon, until

pytestmark = [
    pytest.mark.databases("postgresql"),
    pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through /proc"),
]


def workers_of(server):
    pid = server.process.pid
    return {int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


class Gate(Proxy):
    is_shut = False

    @contextmanager
    def shut(self):
        self.is_shut = True
        self.cut()
        yield
        self.is_shut = False

    async def _accept(self, reader, writer):
        if self.is_shut:
            return writer.close()
        return await super()._accept(reader, writer)


@pytest.fixture
def server(serve, database_url):
    server = serve("--database-url", database_url, "--workers", "2")
    eventually(lambda: "with 2 workers" in server.output)
    yield server
    server.terminate()  # killed all at once, none of them could remove their folder


async def test_workers_share_the_connections_and_stop_together(server):
    workers = workers_of(server)
    idle = {pid: descriptors(pid) for pid in workers}
    with ExitStack() as connections:
        for _ in range(200):
            connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        await until(lambda: all(descriptors(pid) - idle[pid] >= 60 for pid in workers))

    assert server.terminate() == 0
    assert len(workers) == 2 and not any(map(is_running, workers))
    assert len(server.output.splitlines()) == 1, server.output


async def test_a_worker_that_dies_is_replaced_and_no_connection_is_refused_meanwhile(server):
    victim, survivor = workers_of(server)
    os.kill(victim, signal.SIGKILL)
    await until(lambda: not is_running(victim))

    async with client(server.url) as http:
        await soon(asyncio.gather(*(Queue(http).send() for _ in range(20))))
        assert await Queue(http).counts() == {"ready": 20}
    assert len(workers_of(server) - {victim, survivor}) == 1 and is_running(survivor)
    assert f"Worker {victim} ended with status -9" in server.output


async def test_a_replacement_that_cannot_reach_the_database_is_tried_until_it_can(serve, database_url):
    async with Gate(database_url) as proxy:
        server = await asyncio.to_thread(serve, "--database-url", proxy.url, "--workers", "2")
        await until(lambda: "with 2 workers" in server.output)
        victim, survivor = workers_of(server)
        async with client(server.url) as http:
            http.headers["Connection"] = "close"
            with proxy.shut():
                os.kill(victim, signal.SIGKILL)
                await until(lambda: server.output.count("cannot start") >= 2 or server.process.poll() is not None)
                assert server.process.poll() is None, server.output
                # None of these is left waiting for the worker that is missing.
                assert all(r.is_success for r in await soon(asyncio.gather(*(http.get("/health") for _ in range(20)))))

            await until(lambda: "is serving again" in server.output)
            os.kill(survivor, signal.SIGSTOP)  # so that only the replacement can answer
            probes = [asyncio.create_task(persist(lambda: http.get("/ready"))) for _ in range(20)]
            assert (await soon(next(asyncio.as_completed(probes)))).is_success
            os.kill(survivor, signal.SIGCONT)
            await soon(asyncio.gather(*probes))
        assert await asyncio.to_thread(server.terminate) == 0


async def test_any_worker_reports_the_counts_of_all_and_they_outlive_a_worker(server):
    async def scrapes(once):
        """Each on a new connection, and so from either worker."""
        async with client(server.url) as http:
            http.headers["Connection"] = "close"
            await scrape(http, once)
            return [await scrape(http) for _ in range(10)]

    async with client(server.url) as http:
        await asyncio.gather(*(Queue(http).send() for _ in range(30)))
    for scraped in await scrapes(lambda scraped: scraped("request_duration_seconds_count", operation="send") == 30):
        assert scraped("sends_total") == scraped("commit_requests_sum", operation="send") == 30
        assert {s.labels["worker"] for s in scraped.samples if s.name == "process_cpu_seconds_total"} == {"0", "1"}

    victims = workers_of(server)
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not any(map(is_running, victims)))
    assert {scraped("sends_total") for scraped in await scrapes(lambda scraped: scraped.queues)} == {30}


def test_a_worker_that_has_ended_keeps_its_counters_and_reports_nothing_live(tmp_path):
    counters = Counters(events={(1, "send"): 3})
    for worker in 1, 0, 2:
        MetricsFile(tmp_path, worker).write(Report(counters, waiting_claims=5, transports=[]))
    for worker in 1, 3:
        MetricsFile(tmp_path, worker).mark_ended()
    reports = MetricsFile(tmp_path, 0).reports()
    assert [(worker, report.waiting_claims) for worker, report in reports.items()] == [(0, 5), (1, 0), (2, 5)]
    assert reports[1].counters == counters


def test_workers_end_when_their_supervisor_is_killed(server):
    workers = workers_of(server)
    server.process.kill()
    eventually(lambda: not any(map(is_running, workers)))
    assert not is_listening(server.port)


def test_the_port_is_not_shared_with_another_service_that_would_allow_it(serve, database_url):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        server = serve("--database-url", database_url, "--workers", "2", port=other.getsockname()[1], ready=False)
        assert server.wait() == 1
    assert "Cannot listen" in server.output


def test_a_worker_that_cannot_start_stops_everything_with_its_message(serve):
    url = f"postgresql://leasebus:hunter2@127.0.0.1:{free_port()}/leasebus"
    server = serve("--database-url", url, "--workers", "3", ready=False)
    assert server.wait() == 1
    [message] = server.output.splitlines()
    assert message.startswith("leasebus: ") and "hunter2" not in message
    assert not is_listening(server.port)


def test_sqlite_refuses_several_workers_with_the_remedy(serve, tmp_path):
    server = serve("--workers", "2", ready=False)
    assert server.wait() == 1
    assert "SQLite serves one process" in server.output and "PostgreSQL" in server.output
    assert not (tmp_path / "leasebus.db").exists()
