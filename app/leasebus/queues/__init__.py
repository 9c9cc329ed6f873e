"""Sending, claiming, settling, waiting and maintenance, on any store. Only this package calls the store."""

from leasebus.store.changes import Changes, Event
from leasebus.store.database import StatementFailed
from leasebus.store.operations.deduplicating import KeyedMessage
from leasebus.store.operations.depths import Depth
from leasebus.store.operations.importing import ImportedMessage
from leasebus.store.operations.repairing import Repair
from leasebus.store.operations.ticking import Position

from .catalog import QueueRecord
from .dead_letters import origin_of
from .move_tasks import KEPT_TASKS, MoveStatus, MoveTask
from .service import Queues

__all__ = [
    "KEPT_TASKS",
    "Changes",
    "Depth",
    "Event",
    "ImportedMessage",
    "KeyedMessage",
    "MoveStatus",
    "MoveTask",
    "Position",
    "QueueRecord",
    "Queues",
    "Repair",
    "StatementFailed",
    "origin_of",
]
