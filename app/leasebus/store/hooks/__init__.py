"""The features that take part in every write. Each is a `Hook`."""

from ..transaction import Hook
from .debounce import Debounce
from .flows import Flows
from .groups import Groups
from .limits import Limits
from .tenants import Tenants

# In the order in which they run. Tenants come last: only a message that nothing else holds back gets a turn.
HOOKS: tuple[Hook, ...] = (Debounce(), Flows(), Groups(), Limits(), Tenants())
