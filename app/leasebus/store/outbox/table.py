"""What the relay may ask of an outbox table. No call holds a lock once it has returned."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

# A row's id, time of insertion and size. The id alone would also match a later row, once the table has been
# truncated, made again or restored.
RowKey: TypeAlias = tuple[int, int, int]


class OutboxRow(Struct, gc=False):
    id: int
    inserted_at: int
    size: int
    queue: bytes | None
    envelope: bytes | None  # None if it is larger than the reader asked for
    read_at: int  # on the same clock as `inserted_at`

    @property
    def key(self) -> RowKey:
        return self.id, self.inserted_at, self.size


class OutboxTable(ABC):
    @abstractmethod
    async def connect(self) -> None:
        """Called at the start, and again after each failure."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def ids(self, after: int, limit: int) -> list[int]:
        """The lowest committed ids above `after`, in order and from one snapshot."""

    @abstractmethod
    async def read(self, ids: Sequence[int], max_size: int) -> list[OutboxRow]:
        """Those of the rows that are still there, in order."""

    @abstractmethod
    async def read_part(self, row: OutboxRow, start: int, length: int) -> bytes | None:
        """Some of an envelope's bytes as they are stored, or None if the row has gone."""

    @abstractmethod
    async def delete(self, keys: Sequence[RowKey]) -> bool:
        """Returns False, having deleted nothing, if an application's transaction is in the way."""
