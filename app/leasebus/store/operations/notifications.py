"""Short-lived rows from one instance to the others."""

from typing import NamedTuple

from sqlalchemy import delete, func, insert, select

from leasebus.model.times import SECOND

from ..statements import NOW, Operation, Query, Statement, param
from ..tables import installation, notifications

LIFETIME = 5 * SECOND

_POST = Query(insert(notifications).values(sent_at=NOW, **{c.name: param(c.name) for c in notifications.c[1:]}))
_START = func.least(func.coalesce(param("since"), NOW - LIFETIME), NOW)  # the clock may have been set back
_NEWS = (notifications.c.sent_at >= _START) & (notifications.c.sender != param("reader"))
_SINCE = Query(
    select(NOW, installation.c.revision, notifications)
    .outerjoin_from(installation, notifications, _NEWS)
    .where(installation.c.id == 1)
)
_REMOVE_OLD = Query(delete(notifications).where(notifications.c.sent_at < NOW - LIFETIME))


class Notification(NamedTuple):
    sent_at: int
    sender: int
    sequence: int
    body: bytes
    status: bytes | None


def post(sender: int, sequence: int, body: bytes, status: bytes, notify: Statement | None) -> Operation[None]:
    yield _POST(sender=sender, sequence=sequence, body=body, status=status)
    if notify:
        yield notify(sender=sender)


def since(time: int | None, reader: int) -> Operation[tuple[list[Notification], int, int]]:
    """What the others posted from `time` on, or all that is recent; the time now; and the definitions' revision."""
    rows = yield _SINCE(since=time, reader=reader)
    found = [Notification(*row[2:]) for row in rows if row[2] is not None]
    return sorted(found, key=lambda notification: notification.sequence), rows[0][0], rows[0][1]


def remove_old() -> Operation[None]:
    yield _REMOVE_OLD()
