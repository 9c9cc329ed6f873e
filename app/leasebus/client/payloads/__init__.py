"""Python values as JSON. What is written reads back equal or is refused, and equal values give equal bytes."""

from .codec import Codec, write_untyped

__all__ = ["Codec", "write_untyped"]
