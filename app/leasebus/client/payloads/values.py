"""Walking a value: to put it in order, to compare it, and to find a part of it."""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from operator import is_
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_json

Path: TypeAlias = tuple[object, ...]

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class _SortedSet(set[Any]):
    members: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)


class _SortedFrozenSet(frozenset[Any]):
    members: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)


def ordered(value: Any) -> Any:
    """An equal value whose sets and dicts iterate in one order, whatever the hash seed and the order of insertion.

    Sorting the value rather than its JSON also reaches custom serializers. The original is never changed.
    """
    cls: type = type(value)
    if cls in _SCALARS:
        return value
    if names := _field_names(cls):
        record = value
        for name in names:
            old = getattr(value, name, None)
            if type(old) not in _SCALARS and (new := ordered(old)) is not old:
                record = copy(value) if record is value else record
                _set_field(record, name, new)
        return record
    if isinstance(value, dict):
        keys = value if isinstance(value, OrderedDict) else _sorted(value)  # its order is part of its value
        mapping: dict[Any, Any] = copy(value) if isinstance(value, (OrderedDict, defaultdict, Counter)) else {}
        mapping.clear()
        for key in keys:
            mapping[key] = ordered(value[key])
        return mapping
    if isinstance(value, (set, frozenset)):
        twin = _SortedSet(value) if isinstance(value, set) else _SortedFrozenSet(value)
        twin.members = _sorted([ordered(each) for each in value])
        return twin
    if isinstance(value, (list, tuple, deque)) and not _SCALARS.issuperset(map(type, value)):
        items = [ordered(each) for each in value]
        if not all(map(is_, items, value)):
            plain = next(each for each in (list, tuple, deque) if isinstance(value, each))
            return getattr(cls, "_make", plain)(items)  # a named tuple has `_make`
    return value


def _set_field(record: object, name: str, value: Any) -> None:
    """Past descriptors, through which an ORM would change the original too."""
    if name in getattr(record, "__dict__", ()):
        vars(record)[name] = value
    else:
        object.__setattr__(record, name, value)


def _sorted(values: Iterable[Any]) -> list[Any]:
    if set(map(type, values)) in ({str}, {int}):
        return sorted(values)
    return sorted(values, key=lambda each: to_json(each, fallback=repr))


@lru_cache(maxsize=1024)
def _field_names(cls: type) -> tuple[str, ...]:
    if issubclass(cls, BaseModel):
        return (*cls.model_fields, "__pydantic_extra__")
    return tuple(each.name for each in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else ()


def parts(value: Any) -> Mapping[Any, Any] | None:
    """What a value holds, by name, key or index. None if it is not a container."""
    cls: type = type(value)
    if names := _field_names(cls):
        fields = {name: getattr(value, name, None) for name in names}
        return (fields.pop("__pydantic_extra__", None) or {}) | fields
    if isinstance(value, Mapping):
        return value
    return dict(enumerate(value)) if isinstance(value, (list, tuple, deque)) else None


def find(value: Any, is_wanted: Callable[[Any], bool], within: tuple[int, ...] = ()) -> Path | None:
    """The path of the first innermost part that is wanted. A container that holds itself counts as innermost."""
    held = dict(enumerate(value)) if isinstance(value, (set, frozenset)) else parts(value)
    if held is None or id(value) in within:
        return () if is_wanted(value) else None
    for key, part in held.items():
        if (path := find(part, is_wanted, (*within, id(value)))) is not None:
            return key, *path
    return None


def difference(sent: Any, arrived: Any) -> tuple[Path, Any, Any] | None:
    """The path of the first part that is not equal, and that part of each. None if there is none."""
    try:
        if sent == arrived:
            return None
        # An iterator has no equal, and writing it has used it up.
        is_comparable = any("__eq__" in vars(cls) for cls in type(sent).__mro__[:-1]) or isinstance(sent, Iterator)
    except (ValueError, TypeError, ArithmeticError):  # as NumPy's arrays and a signalling NaN do
        is_comparable = False
    if _is_equal_after_all(sent, arrived):
        return None
    ours, theirs = _state(sent, is_comparable), _state(arrived, is_comparable)
    if type(sent) is not type(arrived) or ours is None or theirs is None:
        return (), sent, arrived
    for key in (*ours, *theirs):
        if key not in ours or key not in theirs:
            return (key,), ours.get(key), theirs.get(key)
    for key in ours:
        if found := difference(ours[key], theirs[key]):
            return (key, *found[0]), found[1], found[2]
    return None


def _is_equal_after_all(sent: Any, arrived: Any) -> bool:
    if isinstance(sent, datetime) and isinstance(arrived, datetime) and sent.tzinfo and arrived.tzinfo:
        # Python holds a time in the hour that summer time repeats or skips unequal to any time of another zone.
        return sent.astimezone(UTC) == arrived.astimezone(UTC)
    return isinstance(sent, (float, Decimal)) and repr(sent) == repr(arrived)  # NaN


def _state(value: Any, is_comparable: bool) -> Mapping[Any, Any] | None:
    held = parts(value)
    if isinstance(value, BaseModel):
        return {**(held or {}), **(value.__pydantic_private__ or {})}
    return getattr(value, "__dict__", {}) if held is None and not is_comparable else held
