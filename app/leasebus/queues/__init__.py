"""Sending, claiming, settling, waiting and maintenance, on any store."""

from .service import Queues

__all__ = ["Queues"]
