"""What one process has counted, and how the workers of one service learn each other's counts.

The counts are plain numbers, because a request can afford neither a lock nor a label lookup.
"""

import os
from bisect import bisect_left
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from leasebus.model.transport import TransportHealth
from leasebus.queues import Changes

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)

# By label values: a count for each bound and for what is past them all, and then the sum.
Histograms: TypeAlias = dict[tuple[str, ...], list[float]]


class Counters(msgspec.Struct):
    events: dict[tuple[int, str], int] = {}  # by queue id
    request_seconds: Histograms = {}
    commit_seconds: Histograms = {}
    commit_sizes: Histograms = {}

    def on_changes(self, changes: Changes) -> None:
        events = self.events
        for key, count in changes.counts.items():
            events[key] = events.get(key, 0) + count

    def on_answer(self, operation: str, status: int, seconds: float) -> None:
        _observe(self.request_seconds, (operation, str(status)), SECONDS, seconds)

    def on_commit(self, operation: str, requests: int, seconds: float) -> None:
        _observe(self.commit_seconds, (operation,), SECONDS, seconds)
        _observe(self.commit_sizes, (operation,), SIZES, requests)


def _observe(histograms: Histograms, labels: tuple[str, ...], bounds: tuple[float, ...], value: float) -> None:
    histogram = histograms.get(labels) or histograms.setdefault(labels, [0] * (len(bounds) + 2))
    histogram[bisect_left(bounds, value)] += 1
    histogram[-1] += value


class Report(msgspec.Struct):
    """One process at one moment."""

    counters: Counters
    waiting_claims: int
    transports: list[TransportHealth]
    pid: int = msgspec.field(default_factory=os.getpid)


_decode = msgspec.msgpack.Decoder(Report).decode


class MetricsFile(NamedTuple):
    """A worker's file in the folder that its service's workers share. It passes to the worker's replacement."""

    folder: Path
    worker: int

    def write(self, report: Report) -> None:
        unfinished = self.folder / f"{self.worker}.unfinished"
        unfinished.write_bytes(msgspec.msgpack.encode(report))
        unfinished.replace(unfinished.with_suffix(".report"))

    def mark_ended(self) -> None:
        """Keep the counts of a worker that has ended, and drop what was true only while it ran."""
        if last := self.reports().get(self.worker):
            self.write(Report(last.counters, waiting_claims=0, transports=[], pid=last.pid))

    def reports(self) -> dict[int, Report]:
        """The latest from each worker, in a steady order: the dashboard knows an instance by its first."""
        return {int(path.stem): _decode(path.read_bytes()) for path in sorted(self.folder.glob("*.report"))}
