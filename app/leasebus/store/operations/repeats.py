"""Telling whether drafts are repeats, without storing those that are not."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from leasebus.model.envelope import PreparedMessage
from leasebus.model.errors import LeasebusError

from ..changes import Changes
from ..statements import Operation
from .sending import Intake


def first_new(drafts: Sequence[PreparedMessage], queue_ids: Mapping[str, int]) -> Operation[int | None]:
    """The index of the first draft that a send would not answer as a duplicate."""
    drafts = [replace(d, queues=tuple(queue for queue in d.queues if queue in queue_ids)) for d in drafts]
    intake = Intake(queue_ids, drafts, Changes())
    yield from intake.prepare(look_first=True)
    for index, draft in enumerate(drafts):
        try:
            if not intake.admit([draft])[0].duplicate:
                return index
        except LeasebusError:
            return index
    return None
