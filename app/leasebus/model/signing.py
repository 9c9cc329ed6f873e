"""Receipts and cursors: a few numbers that only this installation can write."""

import struct
from hashlib import blake2s
from hmac import compare_digest
from typing import Any

from msgspec import Struct

_MAC_BYTES = 16


class Lease(Struct, frozen=True, gc=False):
    """What a receipt holds: enough to authorise and lock before reading anything."""

    message_id: int
    token: int
    queue_id: int
    stripe: int  # of the message's group; without one, IN_FLOW or NO_STRIPE


NO_STRIPE = -1
IN_FLOW = -2  # nothing to lock either, but its ack cannot take a shortcut
RECEIPT_LAYOUT = ">qqIh"


class Signer:
    """Packs numbers into URL-safe text under a MAC, and unpacks only text that it made."""

    def __init__(self, secret: bytes, purpose: bytes, layout: str) -> None:
        # BLAKE2 has no length extension, so a secret prefix makes a MAC, in one block where a key would take two.
        self._mac = blake2s(secret, person=purpose, digest_size=_MAC_BYTES)
        self._layout = struct.Struct(layout)

    def sign(self, *numbers: int) -> str:
        return self._signed(self._layout.pack(*numbers))

    def verify(self, text: str) -> tuple[Any, ...] | None:
        try:
            packed = bytes.fromhex(text)[: self._layout.size]
        except ValueError:
            return None
        # Comparing the text, not the bytes, leaves each receipt one spelling.
        return self._layout.unpack(packed) if compare_digest(self._signed(packed), text) else None

    def _signed(self, packed: bytes) -> str:
        mac = self._mac.copy()
        mac.update(packed)
        return packed.hex() + mac.hexdigest()
