"""Sending, claiming, settling, waiting and maintenance, on any store. Only this package calls the store."""

from leasebus.store.changes import Changes, Event
from leasebus.store.database import StatementFailed
from leasebus.store.operations.depths import Depth
from leasebus.store.operations.importing import ImportedMessage
from leasebus.store.operations.repairing import Repair
from leasebus.store.operations.ticking import Position

from .service import Queues

__all__ = ["Changes", "Depth", "Event", "ImportedMessage", "Position", "Queues", "Repair", "StatementFailed"]
