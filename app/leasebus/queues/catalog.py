"""The queues that exist, and their settings."""

from collections.abc import Callable, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from leasebus.model.envelope import PreparedMessage
from leasebus.model.queue import QueueSettings

from .definitions import Definitions


class QueueRecord(Struct, frozen=True):
    id: int
    settings: QueueSettings = QueueSettings()
    paused: bool = False
    deleting_at: int | None = None  # the latest call of a forced delete that has yet to finish
    # A deleted queue keeps its id, because a send on another instance may be racing the delete.
    deleted: bool = False
    has_tenants: bool = False  # or has ever had: its claims then read the tenants' turns


class Catalog:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._records = definitions.collection("queue", QueueRecord)
        self._records.listeners.append(self._index)
        self.listeners = self._records.listeners
        self.by_name = self._records.items
        self.ids: dict[str, int] = {}
        self.names: dict[int, str] = {}
        self.settings: dict[int, QueueSettings] = {}
        self.with_tenants: set[int] = set()

    def _index(self, name: str, record: QueueRecord | None) -> None:
        if record is None:  # only after a restore of the database
            id = self.ids.pop(name)
            del self.names[id], self.settings[id]
            self.with_tenants.discard(id)
        else:
            self.ids[name] = record.id
            self.names[record.id] = name
            self.settings[record.id] = record.settings
            if record.has_tenants:
                self.with_tenants.add(record.id)

    async def find(self, name: str) -> QueueRecord | None:
        if name not in self.by_name:
            await self._definitions.refresh()
        return self.by_name.get(name)

    async def find_ids(self, ids: Set[int]) -> None:
        if not ids <= self.names.keys():
            await self._definitions.refresh()

    async def ensure(self, messages: Sequence[PreparedMessage]) -> None:
        """Create the messages' queues. No other instance is waited for: each looks up a queue that it lacks."""
        await self._expect_tenants(messages)
        for name in _queues_of(messages):
            record = self.by_name.get(name)
            if record is None or record.deleted:
                await self._records.change(name, _existing, everywhere=False)

    async def reserve(self, messages: Sequence[PreparedMessage]) -> None:
        """Give ids to queues that a write may yet not use. Each shows once it holds a message."""
        await self._expect_tenants(messages)
        for name in _queues_of(messages):
            if name not in self.by_name:
                await self._records.change(name, lambda old, id: old or QueueRecord(id, deleted=True), everywhere=False)

    async def change(self, name: str, edit: Callable[[QueueRecord], QueueRecord]) -> QueueRecord:
        """Edit a queue, creating it first if need be."""
        await self._records.change(name, lambda old, id: edit(_existing(old, id)))
        return self.by_name[name]

    async def delete(self, name: str, deleting_at: int | None) -> None:
        """Forget a queue's settings, unless it has been resumed or another delete has begun since `deleting_at`."""

        def edit(old: QueueRecord | None, _: int) -> QueueRecord | None:
            if old and old.deleting_at == deleting_at:
                return QueueRecord(old.id, deleted=True, has_tenants=old.has_tenants)
            return old

        await self._records.change(name, edit)

    async def _expect_tenants(self, messages: Sequence[PreparedMessage]) -> None:
        """Before a queue's first message with a tenant is stored, every instance must know to look for it."""
        for name in _queues_of([message for message in messages if message.tenant]):
            record = await self.find(name)
            if not (record and record.has_tenants):
                await self._records.change(name, _with_tenants, everywhere=record is not None)


def _with_tenants(record: QueueRecord | None, id: int) -> QueueRecord:
    return replace(record or QueueRecord(id, deleted=True), has_tenants=True)


def _existing(record: QueueRecord | None, id: int) -> QueueRecord:
    return replace(record, deleted=False) if record else QueueRecord(id)


def _queues_of(messages: Sequence[PreparedMessage]) -> set[str]:
    return {queue for queues in {message.queues for message in messages} for queue in queues}
