"""Claims, from their arrival to their answer. `wait_queue.py` sets out the states that one passes through."""

from .claims import Claims
from .wait_queue import Claim
from .wakeups import SWEEP_SECONDS

__all__ = ["SWEEP_SECONDS", "Claim", "Claims"]
