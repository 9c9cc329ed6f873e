"""Every use of a private attribute of SQLAlchemy or asyncmy, where no public one serves.

pyproject.toml keeps both below their next feature release, and tests/production/test_internals.py checks each use.
"""

from typing import Any

from sqlalchemy import FromClause, Select

_MYSQL_QUIT = b"\x01\x00\x00\x00\x01"  # a packet of one byte, number 0, holding COM_QUIT


def locks_rows(query: Select[*tuple[Any, ...]]) -> bool:
    return query._for_update_arg is not None


def skips_locked_rows(query: Select[*tuple[Any, ...]]) -> bool:
    return query._for_update_arg is not None and query._for_update_arg.skip_locked


def without_locks(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    copy = query.where()
    copy._for_update_arg = None
    return copy


def hinted_tables(query: Select[*tuple[Any, ...]]) -> list[FromClause]:
    return [table for table, _ in query._hints]


def mysql_is_closed(connection: Any) -> bool:
    """The public `connected` stays true after the server hangs up."""
    return bool(connection._stream_broken)


def mysql_quit(connection: Any) -> None:
    """Say goodbye, or the server logs an aborted connection. The public `ensure_closed` would wait for the server."""
    connection._write_bytes(_MYSQL_QUIT)
