"""Statements as SQL that MySQL 8 and MariaDB both take.

Values are written into the text, because only text can carry several statements in one round trip. Each is a
number or hexadecimal digits, so none can end its literal, whatever the server's modes and character sets.
"""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from sqlalchemy import (
    BinaryExpression,
    ClauseElement,
    Column,
    ScalarSelect,
    Select,
    Table,
    column,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects.mysql.base import MySQLCompiler, MySQLDialect, MySQLIdentifierPreparer
from sqlalchemy.sql import visitors

from leasebus.model.limits import MIB

from ..internals import hinted_tables, locks_rows, skips_locked_rows, without_locks
from ..statements import MARKER, Each, Insert, InsertNumbered, Query, Statement, Upsert, param, render

Value: TypeAlias = int | bytes | str | tuple[int, ...] | None

# Arithmetic on UTC, as of the statement's start. UNIX_TIMESTAMP(NOW(6)) is ambiguous for an hour each autumn.
_NOW = "(TIMESTAMPDIFF(MICROSECOND, DATE '1970-01-01', UTC_TIMESTAMP(6)) + {clock_offset})"

# The server reserves the ids of one INSERT ... VALUES together, in every innodb_autoinc_lock_mode.
_NEW_IDS = "SELECT LAST_INSERT_ID(), ROW_COUNT(), @@auto_increment_increment"

_INSERT_BYTES = MIB
_UNION_BYTES = 64 * 1024  # each branch costs the server far more memory than its text


class Script(Statement):
    """The statements in `sql`, as a transaction unless one is open.

    They may use `@step`, the distance between new ids, and `@now`, which is `now` or else the time, and is
    what it returns.
    """

    locks = False


class Counted(Query):
    """An UPDATE that commits by itself, and returns how many rows it changed."""

    def __init__(self, clause: ClauseElement) -> None:
        super().__init__(clause)
        self.locks = False


class _Preparer(MySQLIdentifierPreparer):
    def quote(self, ident: str) -> str:
        return self.quote_identifier(ident)  # the two servers reserve different words, and more with each release


class _Compiler(MySQLCompiler):
    """Leaves the planner no table scan. On a small table it would prefer one, and wait for every row's lock."""

    def visit_table(self, table: Any, asfrom: bool = False, iscrud: bool = False, **options: Any) -> str:  # type: ignore[override]
        hints = options.pop("fromhints", None) or {}
        name: str = super().visit_table(table, asfrom=asfrom, iscrud=iscrud, **options)  # type: ignore[no-untyped-call]
        aliased = getattr(options.get("enclosing_alias"), "element", None) is table  # a hint may not precede `AS`
        if not asfrom or not isinstance(table, Table) or aliased:
            return name
        keys = ["PRIMARY", *(str(index.name) for index in table.indexes if index.unique)]
        return f"{name} FORCE INDEX ({hints.get(table) or ', '.join(keys)})"

    def delete_table_clause(self, delete_stmt: Any, from_table: Any, extra_froms: Any, **options: Any) -> str:
        # Only the form for several tables takes an index hint.
        return f"{self.preparer.format_table(from_table)} USING {self.visit_table(from_table, asfrom=True)}"

    def visit_sha256_func(self, function: Any, **options: Any) -> str:
        return f"UNHEX(SHA2({self.process(function.clauses, **options)}, 256))"


class _Dialect(MySQLDialect):
    statement_compiler = _Compiler
    preparer = _Preparer


DIALECT = _Dialect(paramstyle="named")


def literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(+value)  # the sign makes a number of a bool
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return literal(value.encode()) if isinstance(value, str) else f"({literals(value)})"


def literals(values: Iterable[Value]) -> str:
    return ",".join(map(literal, values))


def clock(clock_offset: int) -> str:
    return _NOW.format(clock_offset=clock_offset)


def write_out(statement: Statement, parameters: Mapping[str, Any], clock_offset: int) -> list[str]:
    """The statements that do its work, each small enough for a packet unless a single row is not."""
    if isinstance(statement, Script):
        now = parameters["now"] or clock(clock_offset)
        return [f"SET @now = {now}, @step = @@auto_increment_increment", *parameters["sql"], "SELECT @now"]
    if isinstance(statement, Insert):
        sql = inserts(statement, (literals(row) for row in parameters["rows"]))
        return [step for each in sql for step in (each, _NEW_IDS)] if isinstance(statement, InsertNumbered) else sql
    assert isinstance(statement, Query)
    values = {"clock_offset": clock_offset, **parameters}
    if not isinstance(statement, Each):
        return [_compile(statement).fill(values)]

    # MariaDB has no LATERAL. The parentheses give each branch its own order, limit and locks.
    rows = values["rows"]
    whole, branch = _compile_each(statement) if len(rows) > 1 else (_UNION, _compile(statement))
    write = branch.fill(values, *statement.varying).format
    branches = [write(*map(literal, row)) for row in rows]
    unions = (f"({') UNION ALL ('.join(run)})" for run in runs(branches, _UNION_BYTES))
    return list(map(whole.fill(values, "union").format, unions))


def inserts(statement: Insert, rows: Iterable[str]) -> list[str]:
    start, end = _insert(statement)
    return [f"{start} VALUES ({'),('.join(run)}){end}" for run in runs(rows, _INSERT_BYTES)]


def runs(texts: Iterable[str], limit: int) -> Iterator[list[str]]:
    """Consecutive texts that are together within the limit. A longer one stands alone."""
    run: list[str] = []
    size = 0
    for each in texts:
        if run and size + len(each) > limit:
            yield run
            run, size = [], 0
        run.append(each)
        size += len(each)
    if run:
        yield run


class _Template:
    """A statement's SQL, with a field for each parameter."""

    def __init__(self, clause: ClauseElement) -> None:
        sql = render(clause, DIALECT).replace("{one_of}", "IN").replace("{now}", _NOW)
        self._sql = re.sub(r"\(\{\*(\w+)\}\)", r"{\1}", sql)  # a list's literal brings its own parentheses
        self._names = set(MARKER.findall(self._sql))

    def fill(self, values: Mapping[str, Any], *later: str) -> str:
        """The SQL, with a numbered field left for each parameter in `later`."""
        fields = {name: f"{{{later.index(name)}}}" if name in later else literal(values[name]) for name in self._names}
        return self._sql.format_map(fields)


_UNION = _Template(param("union"))


@cache
def _compile(query: Query) -> _Template:
    return _Template(_locking_by_key(query.clause))


@cache
def _compile_each(each: Each) -> tuple[_Template, _Template]:
    """The whole statement, which has the parameter `union`, and one branch of that union.

    The server plans each branch and sets up each of its columns anew. So where a row is chosen by its primary key,
    the branches find only the keys, and one join reads the rows.
    """
    clause = _locking_by_key(each.clause)
    assert isinstance(clause, Select)
    where = clause.whereclause
    if not (isinstance(where, BinaryExpression) and where.operator is operator.eq and _is_key(where.left)):
        return _UNION, _compile(each)

    key, wanted = where.left, where.right
    found = text("{union}").columns(column(key.name)).subquery("found")
    join = select(*clause.selected_columns).select_from(found, *clause.get_final_froms())
    whole = join.where(key == found.c[key.name]).prefix_with("STRAIGHT_JOIN")
    branch = wanted.element if isinstance(wanted, ScalarSelect) else select(wanted.label(key.name))
    return _Template(whole.with_for_update() if each.locks else whole), _Template(branch)


def _is_key(element: ClauseElement) -> bool:
    return isinstance(element, Column) and set(element.table.primary_key) == {element}


def _locking_by_key(clause: ClauseElement) -> ClauseElement:
    """A locking SELECT through an index, rewritten to search without locks and then lock by primary key.

    InnoDB also locks the index entry after each range that it reads. That is another queue's or group's first
    message, which others would then skip or wait for.
    """
    if not isinstance(clause, Select) or not locks_rows(clause) or not hinted_tables(clause):
        return clause
    [table] = hinted_tables(clause)
    assert isinstance(table, Table)
    [key] = table.primary_key
    search = without_locks(clause)
    if not skips_locked_rows(clause):  # it finds one row, and waits for that
        found = search.with_only_columns(key).correlate(None).scalar_subquery()
        return select(*clause.selected_columns).where(key == found).with_for_update()

    # The search reads a snapshot. A row that has changed since was just now locked, and is skipped like one that is.
    used = [column for column in table.c if column in {c for c in visitors.iterate(clause) if isinstance(c, Column)}]
    latest = table.alias("latest")
    unchanged = tuple_(*(latest.c[column.name] for column in used)).bool_op("<=>")(tuple_(*used))
    lock = select(unchanged).where(latest.c[key.name] == key).correlate(table).with_for_update(skip_locked=True)
    return search.where(lock.scalar_subquery())


@cache
def _insert(statement: Insert) -> tuple[str, str]:
    """What comes before the values, and after them."""
    start = f"INSERT INTO {statement.table.name} ({','.join(f'`{column.name}`' for column in statement.columns)})"
    if not isinstance(statement, Upsert):
        return start, ""
    # Not REPLACE, which would reset the columns of a newer release. Only VALUES() works on both servers.
    return start, f" ON DUPLICATE KEY UPDATE {statement.assignments('`{}`', 'VALUES(`{}`)')}"
