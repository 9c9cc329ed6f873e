"""Decoding receipt actions, which forgives more than other decoding: a worker must always be able to report."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import astuple

from leasebus.model import raw_json
from leasebus.model.delivery import SettleItem
from leasebus.model.errors import LeasebusError, MalformedBody
from leasebus.model.limits import MAX_BATCH_ITEMS
from leasebus.model.states import Action

_HALF = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)
_MENDED = rb"\uFffD"  # U+FFFD, in a spelling that no encoder uses


# A list's length is checked only once it is decoded, which for millions of tiny items takes half a gigabyte.
_RawItems = msgspec.defstruct(
    "_RawItems",
    [(f"item_{index}", msgspec.Raw, msgspec.UNSET) for index in range(MAX_BATCH_ITEMS)],
    array_like=True,
    forbid_unknown_fields=True,
)
_raw_items = msgspec.json.Decoder(_RawItems)
_item = msgspec.json.Decoder(SettleItem)


def with_reason(type: Any) -> Callable[[bytes], Any]:
    """A decoder that takes halves of surrogate pairs, as left by cutting a reason short."""
    decoder = msgspec.json.Decoder(type)

    def decode(body: bytes) -> Any:
        with suppress(MalformedBody):
            return raw_json.decode(decoder, body)
        return raw_json.decode(decoder, _mend(body))

    return decode


def with_items(type: Any, field: str) -> Callable[[bytes], Any]:
    """A decoder for a body whose `field` lists receipt actions. An item that cannot be decoded stands as its error."""
    whole = msgspec.json.Decoder(type)
    fields = [(name, msgspec.Raw, msgspec.UNSET) for name in type.__struct_fields__]
    split = with_reason(msgspec.defstruct("_Parts", fields, forbid_unknown_fields=True))

    def decode(body: bytes) -> Any:
        with suppress(LeasebusError):
            return raw_json.decode(whole, body)
        parts = split(body)
        items = getattr(parts, field)
        setattr(parts, field, msgspec.Raw(b"[]"))
        rest = msgspec.json.encode(parts)
        if items is msgspec.UNSET or _MENDED in rest:
            return raw_json.decode(whole, body)  # no item is at fault, so this raises
        decoded = raw_json.decode(whole, rest)
        raws = astuple(raw_json.decode(_raw_items, items, field))
        setattr(
            decoded,
            field,
            [_decode_item(raw, f"{field}[{n}]") for n, raw in enumerate(raws) if raw is not msgspec.UNSET],
        )
        return decoded

    return decode


def _decode_item(raw: msgspec.Raw, path: str) -> SettleItem | LeasebusError:
    try:
        item = raw_json.decode(_item, raw, path)
    except LeasebusError as error:
        return error
    if item.action in (Action.ACK, Action.EXTEND) and _MENDED in bytes(raw):
        return MalformedBody(f"`{path}` holds half of a surrogate pair, which is not text.")
    return item


def _mend(body: bytes) -> bytes:
    mended = bytearray(body)
    for half in _HALF.finditer(body.replace(b"\\\\", b"  ")):  # an escaped backslash starts no escape
        mended[half.start() : half.end()] = _MENDED
    return bytes(mended)
