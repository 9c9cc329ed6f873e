"""The features that take part in every write. Each is a `Hook`, and they run in this order."""

from ..transaction import Hook
from .groups import Groups

HOOKS: tuple[Hook, ...] = (Groups(),)
