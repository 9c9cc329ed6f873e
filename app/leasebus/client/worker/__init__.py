"""Running a bus's handlers on the messages of some queues.

A `Consumer` claims messages into `Jobs`, and a runner starts their handlers as `Tasks`. In a `Worker` all of that is on
one event loop. Under `leasebus work` the runner is a `Pool` of processes, each with its own `Tasks`.
"""

from .worker import Worker

__all__ = ["Worker"]
