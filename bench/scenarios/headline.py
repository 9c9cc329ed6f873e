"""The headline figures beside pgmq-api, on the same PostgreSQL server."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.clients import LeasebusClient, SettlingClient
from bench.databases import DATABASES
from bench.lab import Lab, Service
from bench.load import Measurement, measure, measure_wake_up, median
from bench.report import DETAIL_COLUMNS, DETAIL_NOTE, Table, at_least, details, figure, number
from bench.workloads import lifecycle

PEER = "pgmq-api"
MYSQL_SHARE = 0.6  # MySQL's target is this share of our own speed on PostgreSQL.


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[[Service[Any]], Awaitable[Measurement]]
    must_reach: float | None = None
    goal: float | None = None
    must_reach_on_sqlite: float | None = None  # Where that differs.
    client: type[LeasebusClient] = LeasebusClient
    by_latency: bool = False

    def figure(self, measurement: Measurement) -> str:
        return figure(measurement, self.by_latency)

    def speed_up(self, ours: Measurement, theirs: Measurement) -> float:
        return theirs.latency / ours.latency if self.by_latency else ours.rate / theirs.rate


_CONCURRENT = partial(measure, turn=lifecycle(), clients=64)
_SINGLE = partial(measure, turn=lifecycle(), clients=1)

ROWS = {
    "concurrent": Row("64 clients, three requests a message", _CONCURRENT, 8, 10, must_reach_on_sqlite=7),
    "concurrent-settling": Row("64 clients, settling inside the claim", _CONCURRENT, 10, 13, client=SettlingClient),
    "single": Row("1 client, three requests a message", _SINGLE),
    "single-settling": Row("1 client, settling inside the claim", _SINGLE, 2.5, 3, client=SettlingClient),
    "batched": Row("8 clients, batches of 100", partial(measure, turn=lifecycle(100), clients=8), 1.7, 2),
    "wake": Row("Send to a waiting worker's delivery", measure_wake_up, 22, 40, by_latency=True),
}


async def run(lab: Lab, rows: Sequence[str]) -> AsyncIterator[Table]:
    summary = Table(
        "Against pgmq-api",
        ["Workload", "Leasebus on", "Leasebus", PEER, "Times as fast", "Must reach", "Goal"],
        "A lifecycle is one message of 256 bytes sent, claimed and acked over HTTP, durably. Each figure is "
        f"the median of {lab.options.rounds} alternating rounds of {lab.options.seconds:g} s, each with a "
        "new process and database. pgmq-api runs on PostgreSQL with its asyncpg client, acks by deleting, "
        "always with a request of its own, and waits by polling at its default of 100 ms.",
    )
    detail = Table("Latency, memory and CPU", ["Workload", "Service", "Figure", *DETAIL_COLUMNS], DETAIL_NOTE)
    for row in (ROWS[name] for name in rows):
        results = await _alternate(lab, row)
        for contender, result in results.items():
            title = PEER if contender == PEER else f"Leasebus, {DATABASES[contender].title}"
            detail.add(row.title, title, row.figure(result), *details(result, row.by_latency))
            if contender != PEER and PEER in results:
                summary.add(row.title, DATABASES[contender].title, *_compare(row, contender, results))
    if summary.rows:
        yield summary
    yield detail


async def _alternate(lab: Lab, row: Row) -> dict[str, Measurement]:
    contenders = [PEER] * lab.options.peer + lab.options.databases
    rounds: defaultdict[str, list[Measurement]] = defaultdict(list)
    for _ in range(lab.options.rounds):
        for contender in contenders:
            rounds[contender].append(await _measure(lab, row, contender))
            lab.say(f"{row.title}, {contender}: {row.figure(rounds[contender][-1])}")
    return {contender: median(rounds[contender], by_latency=row.by_latency) for contender in contenders}


async def _measure(lab: Lab, row: Row, contender: str) -> Measurement:
    if contender == PEER:
        async with lab.peer() as peer:
            return await row.measure(peer)
    async with lab.leasebus(contender) as service:
        return await row.measure(service.through(row.client))


def _compare(row: Row, database: str, results: dict[str, Measurement]) -> list[str]:
    ours, peer = results[database], results[PEER]
    ratio = row.speed_up(ours, peer)
    if database != "mysql":
        must_reach = (database == "sqlite" and row.must_reach_on_sqlite) or row.must_reach
        targets = [at_least(ratio, target, "x") if target else "" for target in (must_reach, row.goal)]
    elif "postgresql" in results:
        share = row.speed_up(ours, results["postgresql"])
        targets = [at_least(share * 100, MYSQL_SHARE * 100, "% of PostgreSQL"), ""]
    else:
        targets = ["", ""]
    return [row.figure(ours), row.figure(peer), f"{number(ratio)}x", *targets]
