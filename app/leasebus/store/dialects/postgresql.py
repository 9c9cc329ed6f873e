"""PostgreSQL, on asyncpg."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import asyncpg
from sqlalchemy import URL, Connection, NullPool, text
from sqlalchemy.exc import DBAPIError

from leasebus.model.errors import StartupError

from ..database import Database, DuplicateKey, StatementFailed
from ..pool import READ_ONLY, Deadlock, PooledDatabase, Session
from ..statements import Row, Statement
from ..tables import metadata
from .postgresql_shortcuts import SHORTCUTS
from .postgresql_sql import Text, bind, with_literals

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_CHANNEL = "leasebus"
_MIGRATION_LOCK = int.from_bytes(b"leasebus")
# An application may own the outbox.
_OWNED_TABLES = text("""
    SELECT relname FROM pg_class WHERE relname = ANY (:names) AND pg_table_is_visible(oid)
        AND pg_has_role(relowner, 'USAGE')
""")
_LISTENER_CHECK_SECONDS = 5

# Every statement has one good plan, through an index. A plan cached while a table was nearly empty would
# scan it instead, so the planner is left no other choice.
_PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "jit_above_cost": "-1",  # with `jit` off, asyncpg's type lookups would leave it so in a pooler's session
    "plan_cache_mode": "force_generic_plan",
    "max_parallel_workers_per_gather": "0",
}
# Stronger settings than "on", such as remote_apply, are kept.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', {}) WHERE current_setting('synchronous_commit') = 'off'"

# asyncpg would pass these libpq and ORM options to the server as settings, which it would refuse.
_CLIENT_OPTIONS = {"channel_binding", "connect_timeout", "pgbouncer", "schema", "connection_limit"}

_DUPLICATE = "23505"
_RUN_AGAIN = ("40001", "40P01")  # a serialization failure, a deadlock
_LOCK_TIMEOUT = "55P03"
# By SQLSTATE class: connection, resources, operator intervention, system error, and failures to log in.
_UNAVAILABLE = ("08", "53", "57", "58", "28", "3D", "25006", "25P03", _LOCK_TIMEOUT)


class _Session(Session):
    def __init__(self, connection: "asyncpg.Connection[Any]", begin: str, *, pooled: bool) -> None:
        self.connection = connection
        self._begin = begin
        self._pooled = pooled

    @property
    def closed(self) -> bool:
        return self.connection.is_closed()

    async def run(self, statement: Statement, parameters: Mapping[str, Any], clock_offset: int) -> Sequence[Row]:
        sql, arguments = bind(statement, parameters, clock_offset)
        if not self.in_transaction and (statement.locks or self._pooled):
            self.in_transaction = True
            # Only plain text can carry several statements, and the driver then returns no rows.
            if parameters.get("unread") and (written_out := with_literals(sql, arguments)):
                await self.connection.execute(f"{self._begin}; {written_out}")
                return ()
            await self.connection.execute(self._begin)
        rows: Any
        if first_with := parameters.get("first_with"):
            _, first = bind(statement, {**parameters, **first_with}, clock_offset)
            rows = await self.connection.fetchmany(sql, [first, arguments])
        else:
            rows = await self.connection.fetch(sql, *arguments)
        return rows  # type: ignore[no-any-return]

    async def end(self, *, commit: bool) -> None:
        await self.connection.execute("COMMIT" if commit else "ROLLBACK")
        self.in_transaction = False

    def terminate(self) -> None:
        self.connection.terminate()


class PostgreSQL(PooledDatabase):
    shortcuts = SHORTCUTS
    notify = Text(f"SELECT pg_notify('{_CHANNEL}', {{sender}}::bigint::text)", locks=False)

    def __init__(self, url: URL, connections: int, timeout: float) -> None:
        super().__init__(connections, timeout)
        self._url = url
        self._pooled = False  # behind a pooler, which gives each transaction another server session

    async def open(self) -> None:
        try:
            async with asyncio.timeout(self.timeout):
                connection = await self._connect(statement_cache_size=0)
                try:
                    # A pooler makes up the process id that it gives at the start.
                    self._pooled = await _primary_pid(connection) != connection.get_server_pid()
                    version = connection.get_server_version()
                finally:
                    connection.terminate()
        except Exception as error:
            raise StartupError(f"Cannot use {self._url.set(query={})}: {str(error) or 'no answer'}") from None
        if version.major < 13:
            raise StartupError("PostgreSQL 13 or later is needed. Upgrade the server.")

    async def connect(self) -> Session:
        limit = f"'{round(self.timeout * 1000)}ms'"
        # A frozen instance must not keep its locks, nor an abandoned statement its server process.
        settings = {**_PLANNER, "statement_timeout": limit, "idle_in_transaction_session_timeout": limit}
        cached = 0 if self._pooled else 500
        connection = await self._connect(statement_cache_size=cached, max_cached_statement_lifetime=0)
        try:
            await _primary_pid(connection)  # on every connection: a failover can leave the name pointing at a replica
            if self._pooled:
                script = "".join(f"SET LOCAL {name} = {value};" for name, value in settings.items())
                begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {script} {_DURABLE.format('true')}"
                return _Session(connection, begin, pooled=True)
            settings["default_transaction_isolation"] = "'read committed'"
            script = "".join(f"SET {name} = {value};" for name, value in settings.items())
            await connection.execute(script + _DURABLE.format("false"))
            return _Session(connection, "BEGIN", pooled=False)
        except BaseException:
            connection.terminate()
            raise

    def classify(self, error: Exception) -> DuplicateKey | Deadlock | StatementFailed | ConnectionError | None:
        if isinstance(error, asyncpg.PostgresError):
            state = error.sqlstate or ""
            if state == _DUPLICATE:
                return DuplicateKey()
            if state in _RUN_AGAIN:
                return Deadlock()
            # A pooler reports its own outages as internal errors that end the session.
            fatal = (getattr(error, "severity_en", None) or getattr(error, "severity", None)) in ("FATAL", "PANIC")
            kind = ConnectionError if fatal or state.startswith(_UNAVAILABLE) else StatementFailed
            return kind(f"{error.args[0]} (SQLSTATE {state})")
        # The driver has one class for using a closed connection and for our own mistakes, such as a bad argument.
        closed = isinstance(error, asyncpg.InterfaceError) and str(error).endswith("connection is closed")
        if closed or isinstance(error, OSError | asyncpg.InternalClientError):
            return ConnectionError(f"{type(error).__name__}: {error}")
        return None

    async def listen(self, on_notify: Callable[[int], None]) -> None:
        if self._pooled:
            return
        lost = asyncio.Event()
        connection = None
        try:
            connection = await self._connect()
            connection.add_termination_listener(lambda _: lost.set())
            async with asyncio.timeout(self.timeout):
                await connection.add_listener(_CHANNEL, lambda _, __, ___, sender: on_notify(int(str(sender))))
            on_notify(0)  # for whatever was sent while nobody listened
            while not lost.is_set():
                # Only using a connection shows that the network has dropped it.
                await connection.execute("SELECT", timeout=self.timeout)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(lost.wait(), _LISTENER_CHECK_SECONDS)
        except Exception as error:
            if self.classify(error) is None:
                raise
        finally:
            if connection:
                connection.terminate()

    def engine(self) -> "AsyncEngine":
        from sqlalchemy.ext.asyncio import create_async_engine

        async def connect() -> Any:
            return await self._connect(statement_cache_size=0)

        return create_async_engine(
            "postgresql+asyncpg://", async_creator=connect, poolclass=NullPool, isolation_level="READ COMMITTED"
        )

    def lock_for_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # Autovacuum gives way only to someone who has waited for deadlock_timeout. Waiting in this mode stalls nobody.
        connection.exec_driver_sql("SET LOCAL lock_timeout = '5s'")
        if tables := connection.scalars(_OWNED_TABLES, {"names": list(metadata.tables)}).all():
            connection.exec_driver_sql(f"LOCK TABLE {', '.join(tables)} IN SHARE UPDATE EXCLUSIVE MODE")
        # Well under deadlock_timeout's default, so that in a deadlock it is the migration that gives way.
        connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")

    def was_locked_out(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "sqlstate", None) in (_LOCK_TIMEOUT, *_RUN_AGAIN)

    async def _connect(self, **options: Any) -> "asyncpg.Connection[Any]":
        query = {name: value for name, value in self._url.query.items() if name not in _CLIENT_OPTIONS}
        if "ssl" in query:  # SQLAlchemy's and node-postgres's spelling
            mode = query.pop("ssl")
            query.setdefault("sslmode", {"true": "require", "false": "disable"}.get(str(mode), mode))
        query.setdefault("application_name", "leasebus")
        address = self._url.set(query={}).render_as_string(hide_password=False)
        dsn = f"{address}?{urlencode(query, doseq=True, quote_via=quote)}"
        connection: asyncpg.Connection[Any] = await asyncpg.connect(dsn, timeout=self.timeout, **options)
        return connection


async def _primary_pid(connection: "asyncpg.Connection[Any]") -> int:
    """The id of the server's process, unless the server is a replica."""
    await connection.execute("BEGIN")  # so that a pooler prepares and runs the statement in one place
    pid, read_only = await connection.fetchval("SELECT (pg_backend_pid(), current_setting('transaction_read_only'))")
    await connection.execute("COMMIT")
    if read_only == "on":
        raise ConnectionError(READ_ONLY)
    return int(pid)


def create(url: URL, connections: int, timeout: float) -> Database:
    return PostgreSQL(url, connections, timeout)
