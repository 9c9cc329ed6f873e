"""The Amazon SQS protocol, as a second front end on the same queues."""

from .front_end import FrontEnd

__all__ = ["FrontEnd"]
