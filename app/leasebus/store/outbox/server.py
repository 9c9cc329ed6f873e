"""The outbox table on PostgreSQL and MySQL."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, LargeBinary, case, delete, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from leasebus.model.errors import StartupError

from ..database import Database
from ..migrations import run_locked
from ..statements import NOW, Query, fetch, one_of, param
from ..tables import outbox
from .table import OutboxRow, OutboxTable, RowKey


class _Utf8(FunctionElement[bytes]):
    """A column's text as UTF-8."""

    type = LargeBinary()
    # PostgreSQL does not check text in a SQL_ASCII database, and converting bad bytes would fail the whole read.
    encoding = "CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END"


class _Stored(_Utf8):
    """A column's text as the bytes that `octet_length` counts."""

    encoding = "getdatabaseencoding()"


@compiles(_Utf8)
def _as_bytes(element: _Utf8, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"convert_to({column}, {element.encoding})" if compiler.dialect.name == "postgresql" else column


_SIZE = func.octet_length(outbox.c.envelope)
_IDS = Query(select(outbox.c.id).where(outbox.c.id > param("after")).order_by(outbox.c.id).limit(param("limit")))
# Not sorted here: MySQL could copy every envelope into its sort buffer.
_READ = Query(
    select(
        outbox.c.id,
        outbox.c.inserted_at,
        _SIZE,
        _Utf8(outbox.c.queue),
        case((param("max_size") >= _SIZE, _Utf8(outbox.c.envelope))),
        NOW,
    ).where(one_of(outbox.c.id, "ids"))
)
_READ_PART = Query(
    select(func.substr(_Stored(outbox.c.envelope), param("position"), param("length"))).where(
        outbox.c.id == param("id"), outbox.c.inserted_at == param("inserted_at")
    )
)
_DELETE = Query(delete(outbox).where(one_of(outbox.c.id, "ids"), outbox.c.inserted_at <= param("latest")))


class ServerOutbox(OutboxTable):
    """In a database that its owner opens and closes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def connect(self) -> None:
        """The pool connects as it needs to."""

    async def close(self) -> None:
        """The connections are the owner's."""

    async def ids(self, after: int, limit: int) -> list[int]:
        return [row[0] for row in await self._database.read(fetch, _IDS(after=after, limit=limit))]

    async def read(self, ids: Sequence[int], max_size: int) -> list[OutboxRow]:
        rows = await self._database.read(fetch, _READ(ids=tuple(ids), max_size=max_size))
        return sorted((OutboxRow(*row) for row in rows), key=lambda row: row.id)

    async def read_part(self, row: OutboxRow, start: int, length: int) -> bytes | None:
        step = _READ_PART(id=row.id, inserted_at=row.inserted_at, position=start + 1, length=length)
        rows = await self._database.read(fetch, step)
        return rows[0][0] if rows else None

    async def delete(self, keys: Sequence[RowKey]) -> bool:
        ids, times, _ = zip(*keys, strict=True)
        await self._database.write(fetch, _DELETE(ids=ids, latest=max(times), last=True))
        return True


class ApplicationServerOutbox(ServerOutbox):
    """In an application's database, on connections of its own."""

    async def connect(self) -> None:
        await self._database.open()

    async def close(self) -> None:
        await self._database.close()

    async def install(self, statements: Sequence[str]) -> None:
        def install(connection: Connection) -> None:
            for statement in statements:
                connection.exec_driver_sql(statement)

        try:
            await run_locked(self._database, install)
        except DBAPIError as error:
            raise StartupError(f"Cannot create the tables: {error.orig}") from None
