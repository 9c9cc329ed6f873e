"""Changing a queue's settings, and bringing what the queue already holds into line with them."""

from collections.abc import AsyncIterator, Callable

from msgspec.structs import asdict, replace

from leasebus.model.queue import QueueChanges
from leasebus.model.states import State
from leasebus.store.database import Database
from leasebus.store.hooks import limits
from leasebus.store.operations import reading, settling, turns
from leasebus.store.operations.reading import Selection
from leasebus.store.operations.state_rows import CHUNK_ROWS

from .catalog import Catalog, QueueRecord
from .maintenance import Maintenance
from .writer import Writer


class Configuring:
    def __init__(self, database: Database, writer: Writer, catalog: Catalog, maintenance: Maintenance) -> None:
        self._database = database
        self._writer = writer
        self._catalog = catalog
        self._maintenance = maintenance

    async def configure(
        self, queue: str, changes: QueueChanges, edit: Callable[[QueueRecord], QueueRecord] = lambda record: record
    ) -> None:
        """Create a queue, or change the settings given. `edit` changes the rest of its record at the same time.

        What follows the change is done for every setting given, changed or not: this may repeat a call that failed.
        """
        changes.check()
        if changes.max_attempts:
            await self._maintenance.reap_briefly()  # what has already failed stays failed
        given = {name: value for name, value in asdict(changes).items() if value is not None}
        record = await self._catalog.change(
            queue, lambda old: replace(edit(old), settings=replace(old.settings, **given))
        )

        counts_leases = changes.limits and changes.limits.caps_leases
        if changes.max_attempts or counts_leases:
            async for ids in self._leased(record.id):
                if changes.max_attempts:
                    await self._writer.write(settling.apply_max_attempts, ids)
                if counts_leases:
                    await self._writer.write(limits.count_leases, record.id, ids)
        if changes.limits and record.has_tenants:
            after = b""
            while keys := await self._database.read(turns.tenant_keys_after, record.id, after):
                await self._writer.write(limits.resume_turns, record.id, keys)
                after = keys[-1]

    async def _leased(self, queue_id: int) -> AsyncIterator[list[int]]:
        """The ids of the leased messages, some at a time."""
        selection, after = Selection(queue_id, state=State.LEASED), None
        while True:
            entries, after = await self._database.read(reading.scan, selection, after, CHUNK_ROWS)
            if entries:
                yield [entry.id for entry in entries]
            if after is None:
                return
