"""How far each schedule has come, and its ticks, committed in groups."""

from collections.abc import Iterable, Sequence
from functools import partial

from leasebus.model.envelope import Accepted, PreparedMessage
from leasebus.model.schedule import LastRun
from leasebus.model.states import State
from leasebus.model.times import to_datetime
from leasebus.store.database import Database
from leasebus.store.operations import ticking
from leasebus.store.operations.ticking import Position, Run, Tick

from .catalog import Catalog
from .group_commit import GroupCommit
from .sends import Sends
from .writer import Writer

# Of an event's copies, the one whose state comes first here stands for the run.
_WORST_FIRST = State.FAILED, State.BLOCKED, State.DELAYED, State.READY, State.LEASED, State.CANCELLED, State.COMPLETED


class Ticks:
    def __init__(self, database: Database, writer: Writer, catalog: Catalog, sends: Sends) -> None:
        self._database = database
        self._writer = writer
        self._catalog = catalog
        self._sends = sends
        self._commits: GroupCommit[Tick, Accepted | None] = GroupCommit(self._commit, database.transaction_weight)

    async def positions(self, schedules: Sequence[str]) -> dict[str, Position]:
        return await self._database.read(ticking.positions, schedules)

    async def describe(self, runs: Iterable[Run]) -> dict[Run, LastRun]:
        described = {}
        for run, copies in (await self._database.read(ticking.copies, list(runs))).items():
            last_run = described[run] = LastRun(run.operation_id.decode(), to_datetime(run.sent_at))
            if copies:
                await self._catalog.find_ids(copies.keys())
                queue_id, last_run.state = min(copies.items(), key=lambda copy: _WORST_FIRST.index(copy[1]))
                last_run.queue = self._catalog.names[queue_id]
        return described

    async def send(
        self, schedule: str, at: int | None, message: PreparedMessage, *, skips_overlap: bool
    ) -> Accepted | None:
        """Store the message of a tick or, without `at`, of a run between ticks. None if it was not owed, or skipped."""
        weight = self._sends.weigh([message])
        await self._catalog.ensure([message])
        return await self._commits.submit(Tick(schedule.encode(), at, message, skips_overlap), weight)

    async def forget(self, schedule: str) -> None:
        await self._database.write(ticking.forget, schedule)

    async def finish(self) -> None:
        await self._commits.finish()

    async def _commit(self, ticks: Sequence[Tick]) -> Sequence[Accepted | Exception | None]:
        return await self._writer.write_batch("send", len(ticks), partial(ticking.send, due=ticks))
