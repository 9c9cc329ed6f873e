"""The outbox table in a SQLite file, opened as a guest: nothing about the file or its journal is changed."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from leasebus.model.errors import Unavailable

from .table import OutboxRow, OutboxTable, RowKey

T = TypeVar("T")

_READ_WAIT_MS = 2000  # without a write-ahead log, each of the application's commits locks readers out
_DELETE_WAIT_MS = 50
_ROWS_PER_CONNECTION = 20_000  # until it closes, a Python connection keeps a reference for each blob that it opened


class SQLiteOutbox(OutboxTable):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "leasebus-outbox")
        self._connection: sqlite3.Connection | None = None
        self._inode = self._rows_read = 0

    async def connect(self) -> None:
        """Each call opens the file if it has to."""

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    async def install(self, statements: Sequence[str]) -> None:
        await self._run(lambda connection: connection.executescript(";".join(statements)))

    async def ids(self, after: int, limit: int) -> list[int]:
        sql = "SELECT id FROM leasebus_outbox WHERE id > ? ORDER BY id LIMIT ?"
        return await self._run(lambda connection: [id for (id,) in connection.execute(sql, (after, limit))])

    async def read(self, ids: Sequence[int], max_size: int) -> list[OutboxRow]:
        def read(connection: sqlite3.Connection) -> list[OutboxRow]:
            connection.execute("BEGIN")
            now, rows = time.time_ns() // 1000, []  # the file is on this host, so its clock is ours
            sql = f"SELECT id, inserted_at, queue FROM leasebus_outbox WHERE id IN ({_listed(ids)}) ORDER BY id"
            for id, inserted_at, queue in connection.execute(sql).fetchall():
                # SQL would load the whole of a text to measure it.
                with _envelope(connection, id) as envelope:
                    size = len(envelope)
                    rows.append(OutboxRow(id, inserted_at, size, queue, None, now))
                    if size <= max_size:
                        rows[-1].envelope = envelope.read()
            self._rows_read += len(rows)
            return rows

        return await self._run(read)

    async def read_part(self, row: OutboxRow, start: int, length: int) -> bytes | None:
        def read_part(connection: sqlite3.Connection) -> bytes | None:
            connection.execute("BEGIN")
            sql = "SELECT 1 FROM leasebus_outbox WHERE id = ? AND inserted_at = ?"
            if not connection.execute(sql, (row.id, row.inserted_at)).fetchall():
                return None
            with _envelope(connection, row.id) as envelope:
                envelope.seek(start)
                return envelope.read(length)

        return await self._run(read_part)

    async def delete(self, keys: Sequence[RowKey]) -> bool:
        ids, times, _ = zip(*keys, strict=True)

        def delete(connection: sqlite3.Connection) -> bool:
            connection.execute(f"PRAGMA busy_timeout = {_DELETE_WAIT_MS}")
            try:
                sql = f"DELETE FROM leasebus_outbox WHERE id IN ({_listed(ids)}) AND inserted_at <= ?"
                connection.execute(sql, (max(times),))
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                return False
            finally:
                connection.execute(f"PRAGMA busy_timeout = {_READ_WAIT_MS}")
            return True

        return await self._run(delete)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
                with self._connected() as connection:  # ends any transaction
                    return work(connection)
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                raise Unavailable(f"Cannot use {self._path}: {getattr(error, 'strerror', error)}.") from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _connected(self) -> sqlite3.Connection:
        # Developers delete their database and make it again, and a connection would go on reading the old file.
        inode = self._path.stat().st_ino
        if self._connection and inode == self._inode and self._rows_read < _ROWS_PER_CONNECTION:
            return self._connection
        self._disconnect()
        self._inode, self._rows_read = inode, 0
        self._connection = connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            uri=True,
            timeout=_READ_WAIT_MS / 1000,
            isolation_level=None,
            cached_statements=8,
        )
        connection.text_factory = bytes
        if connection.execute("PRAGMA encoding").fetchone() != (b"UTF-8",):
            raise sqlite3.NotSupportedError("its text is UTF-16, and an outbox needs a UTF-8 database")
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _envelope(connection: sqlite3.Connection, id: int) -> sqlite3.Blob:
    return connection.blobopen("leasebus_outbox", "envelope", id, readonly=True)


def _listed(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids))
