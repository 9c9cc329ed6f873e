"""A flow as an operator sees it: messages in steps, each of which waits for the steps before it."""

from enum import StrEnum
from typing import Annotated

from . import fields
from .fields import Answer, doc
from .queue import EXACT_COUNT, Counts


class StuckCause(StrEnum):
    """A message has `failed`, or waits in its `group` behind one that cannot run."""

    FAILED = "failed"
    GROUP = "group"


class Stuck(Answer):
    """Why nothing more of an unfinished flow can run until someone redrives or cancels."""

    cause: StuckCause
    step: fields.Step
    detail: str


class FlowStep(Answer):
    """The stored messages of one step."""

    step: fields.Step
    counts: Counts


_Inexact = Annotated[bool, doc(f"Over {EXACT_COUNT:,} messages are free to run, and the rest of those count as ready.")]


class FlowStatus(Answer):
    """How far a flow has come."""

    id: fields.FlowId
    finished: Annotated[bool, doc("Every message is completed or cancelled.")]
    steps: list[FlowStep]
    stuck: Stuck | None = None
    cancelling: Annotated[bool, doc("It was cancelled, and some messages have yet to end.")] | None = None
    inexact: _Inexact | None = None


class FlowPage(Answer):
    """Flows, by id. A page may be short, even empty, and still have a cursor."""

    flows: list[FlowStatus]
    next_cursor: fields.Cursor | None = None
