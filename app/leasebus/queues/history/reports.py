"""History as users ask for it: in steps of any length, for one queue or a page of them."""

from collections.abc import Callable, Sequence

from leasebus.model.history import KEPT_MINUTES, HistoryPage, HistoryPoint, QueueHistory, Timing
from leasebus.model.times import to_datetime
from leasebus.store.operations.history import Minutes, combined

from ..catalog import Catalog
from ..clock import Clock
from ..inspection import Inspection
from .recorder import MINUTE, SERVICE, Recorder

_POINTS_PER_PAGE = 10_000


class Reports:
    def __init__(self, recorder: Recorder, catalog: Catalog, inspection: Inspection, clock: Clock) -> None:
        self._recorder = recorder
        self._catalog = catalog
        self._inspection = inspection
        self._clock = clock

    async def of_queue(self, name: str, minutes: int, step: int) -> QueueHistory:
        await self._inspection.record(name)
        return (await self._histories([name], minutes, step))[0]

    async def page(
        self, visible: Callable[[str], bool], minutes: int, step: int | None, limit: int, cursor: str
    ) -> HistoryPage:
        """Without a step, only totals."""
        if step:
            limit = min(limit, _POINTS_PER_PAGE * step // minutes)
        names, next_cursor = await self._inspection.names(visible, limit, cursor)
        return HistoryPage(await self._histories(names, minutes, step), next_cursor)

    async def _histories(self, names: Sequence[str], minutes: int, step: int | None) -> list[QueueHistory]:
        now, size = await self._clock.read() // MINUTE, step or 1
        # Steps begin at multiples of their length, so that a point keeps its figures from one call to the next.
        first = (now // size - (minutes - 1) // size) * size
        span = range(max(first, now - KEPT_MINUTES), now + 1)
        ids = [self._catalog.ids[name] for name in names]
        found = await self._recorder.read([SERVICE, *ids], span)

        def point(tallies: Minutes, start: int, length: int) -> HistoryPoint:
            return _point(
                tallies, found[SERVICE], start, range(max(start, span.start), min(start + length, now + 1)), now
            )

        return [
            QueueHistory(
                name,
                point(found[id], first, now + 1 - first),
                [point(found[id], start, step) for start in range(first, now + 1, step)] if step else None,
            )
            for name, id in zip(names, ids, strict=True)
        ]


def _point(tallies: Minutes, sampled: Minutes, start: int, minutes: range, now: int) -> HistoryPoint:
    active, counted = list(filter(tallies.__contains__, minutes)), list(filter(sampled.__contains__, minutes))
    recorded = {*active, *counted, now} if now in minutes else {*active, *counted}
    tally = combined(map(tallies.__getitem__, active))
    return HistoryPoint(
        to_datetime(start * MINUTE),
        len(recorded),
        tally.sent,
        tally.delivered,
        tally.completed,
        tally.retried,
        tally.failed,
        tally.backlog if counted else None,
        tally.oldest_ready / 1000 if counted else None,
        _timing(tally.waited, tally.delivered, tally.longest_wait),
        _timing(tally.ran, tally.runs, tally.longest_run),
    )


def _timing(total: int, count: int, longest: int) -> Timing | None:
    return Timing(total // count / 1000, longest / 1000) if count else None
