"""What a queue keeps for the SQS protocol alone."""

from msgspec import Struct


class SqsSettings(Struct, frozen=True):
    created_at: int = 0
    modified_at: int = 0
    attributes: dict[str, str] = {}  # those that have been set
    tags: dict[str, str] = {}
