"""Definitions as stored JSON. During a rolling upgrade one may hold fields that only a newer release knows."""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from msgspec.inspect import ListType, Metadata, StructType, Type, UnionType, type_info

T = TypeVar("T")

_shape_of: Callable[[Any], Type] = cache(type_info)
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class Documents(Generic[T]):
    """Reads past the fields that its type lacks, and keeps them when it writes."""

    def __init__(self, type: type[T]) -> None:
        self._decode = msgspec.json.Decoder(type).decode
        self._shape = _shape_of(type)

    def decode(self, body: bytes | None) -> T | None:
        return None if body is None else self._decode(msgspec.json.encode(_known(Raw(body), self._shape)))

    def encode(self, value: T | None, over: bytes | None) -> bytes | None:
        if value is None:
            return None
        body = msgspec.json.encode(value)
        return msgspec.json.encode(_merged(Raw(body), Raw(over), self._shape)) if over else body


def _known(value: Raw, shape: Type) -> Any:
    if fields := _fields(value, shape):
        return {name: _known(member, fields[name]) for name, member in _members(value).items() if name in fields}
    for each in _alternatives(shape):
        if isinstance(each, ListType) and bytes(value).startswith(b"["):
            return [_known(item, each.item_type) for item in _items(value)]
    return value


def _merged(new: Raw, old: Raw | None, shape: Type) -> Any:
    if old is None or not (_fields(old, shape) and (fields := _fields(new, shape))):
        return new
    before = _members(old)
    known = {name: _merged(member, before.get(name), fields[name]) for name, member in _members(new).items()}
    return known | {name: member for name, member in before.items() if name not in fields}


def _fields(value: Raw, shape: Type) -> dict[str, Type]:
    """Empty unless the value is a struct."""
    for each in _alternatives(shape):
        if isinstance(each, StructType) and bytes(value).startswith(b"{"):
            return {field.encode_name: field.type for field in each.fields}
    return {}


def _alternatives(shape: Type) -> list[Type]:
    if isinstance(shape, Metadata):
        return _alternatives(shape.type)
    return [one for each in shape.types for one in _alternatives(each)] if isinstance(shape, UnionType) else [shape]
