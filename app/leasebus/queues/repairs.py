"""Redrive, cancel, erase and delete: select first, then change in short transactions while traffic flows."""

import time

from msgspec.structs import replace

from leasebus.model.errors import InvalidRequest, QueueNotEmpty
from leasebus.model.message import Repaired, Selector
from leasebus.model.states import State
from leasebus.store import lanes
from leasebus.store.database import Database
from leasebus.store.operations import reading, repairing, state_rows
from leasebus.store.operations.reading import Entry, Position, Selection
from leasebus.store.operations.repairing import Repair
from leasebus.store.statements import clock

from .catalog import Catalog, QueueRecord
from .inspection import SCAN_ROWS, Inspection
from .maintenance import LONGEST_COMMIT, Maintenance
from .writer import Writer

# Seconds from the start of a call, which has five.
_REAP_UNTIL, _SELECT_UNTIL, _CHANGE_UNTIL = 0.5, 2, 4
_MAX_SELECTED = 50_000
_RESUME_SECONDS = 30


class Repairs:
    def __init__(
        self,
        database: Database,
        writer: Writer,
        catalog: Catalog,
        inspection: Inspection,
        maintenance: Maintenance,
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._inspection = inspection
        self._maintenance = maintenance
        self._writer = writer
        # Where a call stopped, and until when the next may go on from there.
        self._bookmarks: dict[tuple[Repair, Selection], tuple[Position, float]] = {}

    async def repair(self, kind: Repair, queue: str, selector: Selector) -> Repaired:
        if selector.operation_ids is None and selector.state is None:
            raise InvalidRequest(
                f"Give `operation_ids` or a `state`: to {kind.verb} everything is never the default.", field="state"
            )
        selection = await self._inspection.select(queue, selector)
        if selection.state and selection.state not in kind.states:
            return Repaired(0, False)
        return await self._apply(kind, queue, selection._replace(unerased=kind is Repair.ERASE))

    async def delete(self, queue: str, *, force: bool) -> Repaired:
        id = (await self._inspection.record(queue)).id
        if not force and await self._database.read(reading.holds_any, id, range(lanes.COMPLETED)):
            raise QueueNotEmpty(
                f"The queue {queue!r} holds unfinished or failed messages. "
                "Settle or cancel them first, or delete them too with ?force=true."
            )
        if force:  # or workers would be handed the followers of the heads removed so far
            await self._catalog.change(queue, lambda record: replace(record, paused=True))
        removed = await self._apply(Repair.REMOVE if force else Repair.REMOVE_TOMBSTONES, queue, Selection(id))
        if not removed.more:
            await self._catalog.change(queue, lambda record: QueueRecord(record.id, deleted=True))
        return removed

    async def _apply(self, kind: Repair, queue: str, selection: Selection) -> Repaired:
        began = time.monotonic()
        await self._maintenance.reap(_REAP_UNTIL)
        self._bookmarks = {key: bookmark for key, bookmark in self._bookmarks.items() if bookmark[1] > began}
        after, _ = self._bookmarks.pop((kind, selection), (None, 0))
        entries, rest = await self._select(selection, after, began + _SELECT_UNTIL)
        count, left = await self._change(kind, queue, selection, entries, began + _CHANGE_UNTIL)
        if left:
            lane, at, id, *_ = min(left)
            rest = Position(lane, at, id - 1)
        if rest and (bookmark := await self._bookmark(selection, rest) if entries else rest):
            self._bookmarks[kind, selection] = bookmark, time.monotonic() + _RESUME_SECONDS
        return Repaired(count, rest is not None)

    async def _bookmark(self, selection: Selection, rest: Position) -> Position | None:
        """Erased tombstones stay where they are, and new ones come only near the end.

        Anything else that was changed has left the selection, where a new match may turn up at the start.
        """
        if selection.state not in (State.COMPLETED, State.CANCELLED):
            return None
        return min(rest, Position(rest.lane, await self._database.read(clock) - LONGEST_COMMIT, 0))

    async def _select(
        self, selection: Selection, after: Position | None, deadline: float
    ) -> tuple[list[Entry], Position | None]:
        """Some that match, and where to go on from if there may be more."""
        entries: dict[int, Entry] = {}  # by id: a message that moves can be met twice
        while True:
            found, after = await self._database.read(reading.scan, selection, after, SCAN_ROWS)
            entries.update((entry.id, entry) for entry in found)
            if after is None or len(entries) >= _MAX_SELECTED or time.monotonic() > deadline:
                return list(entries.values()), after

    async def _change(
        self, kind: Repair, queue: str, selection: Selection, entries: list[Entry], deadline: float
    ) -> tuple[int, list[Entry]]:
        """How many changed, and those for which there was no time."""
        if kind is not Repair.REDRIVE:  # groups newest first, or taking a head would free a member that is next to go
            entries = sorted(entries, key=lambda entry: -entry.id if entry.group_key else 0)
        # Only these two touch the bodies, so only their chunks need to be small in bytes.
        sized = ((entry, entry.size if kind.removes or kind is Repair.ERASE else 0) for entry in entries)
        count = done = 0
        for chunk in state_rows.chunks(sized):
            if done and time.monotonic() > deadline:
                break
            changed = await self._writer.write(repairing.repair, kind, queue, chunk, selection.state)
            count, done = count + changed, done + len(chunk)
        return count, entries[done:]
