"""This process's copy of the definitions: queues, routes, message types, schedules and keys."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from leasebus.queues.group_commit import GroupCommit
from leasebus.store.database import Database
from leasebus.store.operations import definitions

T = TypeVar("T")


class Collection(Generic[T]):
    """The definitions of one kind, by name. A change is in `items` here at once, and elsewhere at the next poll."""

    def __init__(self, owner: "Definitions", kind: str, type: type[T]) -> None:
        self._owner = owner
        self._kind = kind
        self._decoder = msgspec.json.Decoder(type)
        self.items: dict[str, T] = {}
        self.listeners: list[Callable[[str, T | None], None]] = []  # told each name and its new value

    async def change(self, name: str, edit: Callable[[T | None, int], T | None]) -> T | None:
        """Store `edit(current value, a number never given before)`, where None is absence. Returns the old value.

        `edit` runs under a lock, perhaps on another thread and perhaps twice. It may raise to refuse.
        """

        def edit_body(body: bytes | None, revision: int) -> bytes | None:
            value = edit(self.decode(body), revision)
            return None if value is None else msgspec.json.encode(value)

        old = await self._owner.database.write(definitions.change, self._kind, name.encode(), edit_body)
        await self._owner.load()
        return self.decode(old)

    async def remove(self, name: str) -> bool:
        """Whether there was one."""
        return await self.change(name, lambda *_: None) is not None

    async def find(self, name: str) -> T | None:
        """As the database has it now, where `items` may be a poll behind."""
        await self._owner.refresh()
        return self.items.get(name)

    def apply(self, name: str, body: bytes | None) -> None:
        value = self.decode(body)
        if value == self.items.get(name):
            return
        if value is None:
            del self.items[name]
        else:
            self.items[name] = value
        for listener in self.listeners:
            listener(name, value)

    def decode(self, body: bytes | None) -> T | None:
        return None if body is None else self._decoder.decode(body)


class Definitions:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._collections: dict[str, Collection[Any]] = {}
        self._revision = 0
        self._loads: GroupCommit[bool, None] = GroupCommit(self._load)

    def collection(self, kind: str, type: type[T]) -> Collection[T]:
        assert not self._revision, "declare every collection before the service starts"
        collection = self._collections[kind] = Collection(self, kind, type)
        return collection

    async def refresh(self) -> None:
        """Catch up with every change that another process committed before this call."""
        if self.database.shared:
            await self.load()

    async def load(self, *, afresh: bool = False) -> None:
        """Concurrent calls share one read. `afresh` also forgets what the database has lost, as in a failover."""
        await self._loads.submit(afresh, 0)

    async def finish(self) -> None:
        await self._loads.finish()

    async def _load(self, callers: Sequence[bool]) -> list[None]:
        afresh = any(callers)
        found = await self.database.read(definitions.since, 0 if afresh else self._revision)
        if afresh:
            self._revision = 0
            bodies = {(kind, name.decode()): body for kind, name, _, body in found}
            for kind, collection in self._collections.items():
                for name, value in list(collection.items.items()):
                    if collection.decode(bodies.get((kind, name))) != value:
                        collection.apply(name, None)
        for kind, encoded_name, revision, body in found:
            if kind in self._collections:
                self._collections[kind].apply(encoded_name.decode(), body)
            self._revision = revision
        return [None] * len(callers)
