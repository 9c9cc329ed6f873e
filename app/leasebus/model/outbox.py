"""The tables that live in an application's database. The service and the SDK both create them from here."""

from typing import Literal, TypeAlias

Dialect: TypeAlias = Literal["postgresql", "mysql", "sqlite"]

REFUSED_QUEUE = "outbox.refused"

# Ids rise in the order of the inserts and are never reused. `inserted_at` is in microseconds since 1970.
CREATE_OUTBOX: dict[Dialect, str] = {
    # An identity column, unlike a serial one, needs no grant on its sequence.
    "postgresql": """\
CREATE TABLE IF NOT EXISTS leasebus_outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    inserted_at bigint NOT NULL DEFAULT (date_part('epoch', clock_timestamp()) * 1000000)::bigint,
    queue varchar(255),
    envelope text NOT NULL
)""",
    # Binary columns keep the bytes that were sent. Text columns would convert them from the connection's character
    # set, which garbles UTF-8 on a connection that was left at latin1.
    "mysql": """\
CREATE TABLE IF NOT EXISTS leasebus_outbox (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    inserted_at bigint NOT NULL DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))),
    queue varbinary(255),
    envelope longblob NOT NULL
) ENGINE = InnoDB""",
    "sqlite": """\
CREATE TABLE IF NOT EXISTS leasebus_outbox (
    id integer NOT NULL PRIMARY KEY AUTOINCREMENT,
    inserted_at bigint NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer) * 1000),
    queue varchar(255),
    envelope text NOT NULL
)""",
}

# What handlers have done. `id` is a digest of the message's identity, and `expires_at` is in seconds since 1970.
_CREATE_INBOX = """\
CREATE TABLE IF NOT EXISTS leasebus_inbox (
    id varchar(32) NOT NULL PRIMARY KEY,
    expires_at bigint NOT NULL,
    outcome {}
)"""
_BY_EXPIRY = "leasebus_inbox_by_expiry"


def create_tables(dialect: Dialect) -> list[str]:
    """The statements that make the outbox and the inbox, unless they are there."""
    if dialect == "mysql":  # it has no CREATE INDEX IF NOT EXISTS
        inbox = [_CREATE_INBOX.format(f"longblob,\n    INDEX {_BY_EXPIRY} (expires_at)") + " ENGINE = InnoDB"]
    else:
        inbox = [
            _CREATE_INBOX.format("text"),
            f"CREATE INDEX IF NOT EXISTS {_BY_EXPIRY} ON leasebus_inbox (expires_at)",
        ]
    return [CREATE_OUTBOX[dialect], *inbox]
