"""Reading fields under the keys that they are written with.

Pydantic writes a field under its serialization alias, but reads it under its validation alias. Where the two differ it
would find nothing, and use the default in silence. So keys are renamed before validation, as the core schema directs.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

Schema: TypeAlias = Mapping[str, Any]
_Path: TypeAlias = list[Any]  # of keys and indexes

_FIELD_TYPES = "model-field", "dataclass-field", "typed-dict-field"
_RECORD_TYPES = "model-fields", "dataclass-args", "typed-dict"
_NO_FIT = -1_000_000

# One level at a time, so that numbers keep their digits.
_open = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str).decode


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if type(tree) is dict:
        yield tree
        tree = list(tree.values())
    if type(tree) in (list, tuple):
        for branch in tree:
            yield from _nodes(branch)


def as_written(tree: Any) -> Any:
    """A copy of a core schema that expects each field under the key that it is written with."""
    if type(tree) in (list, tuple):
        return type(tree)(map(as_written, tree))
    if type(tree) is not dict:
        return tree
    copied = {key: as_written(branch) for key, branch in tree.items()}
    if copied.get("type") in _FIELD_TYPES:
        copied.pop("validation_alias", None)
        if "serialization_alias" in copied:
            copied["validation_alias"] = copied["serialization_alias"]
    return copied


class Renamer:
    def __init__(self, schema: dict[str, Any]) -> None:
        nodes = list(_nodes(schema))
        self._schema = schema
        self._by_ref = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
        self._has_aliases = any("validation_alias" in node or "serialization_alias" in node for node in nodes)

    def rename(self, text: bytes) -> bytes:
        """A field may come under the key that it is written with, one that it is read with, or its name."""
        return bytes(self._renamed(Raw(text.strip()), self._schema, {})) if self._has_aliases else text

    def _renamed(self, raw: Raw, schema: Schema, config: Schema) -> Raw:
        if (data := _opened(raw)) is None:
            return raw
        schema, config = self._chosen(data, schema, config)
        if isinstance(data, str):
            if schema["type"] != "json" or "schema" not in schema:
                return raw
            data = bytes(self._renamed(Raw(data.encode()), schema["schema"], config)).decode()
        elif isinstance(data, list):
            data = [self._renamed(item, _item_schema(schema, at, len(data)), config) for at, item in enumerate(data)]
        elif schema["type"] in _RECORD_TYPES:
            data = self._record(data, schema, config)
        elif "values_schema" in schema:
            data = {key: self._renamed(value, schema["values_schema"], config) for key, value in data.items()}
        return Raw(msgspec.json.encode(data))

    def _record(self, data: dict[str, Raw], schema: Schema, config: Schema) -> dict[str, Any]:
        renamed: dict[str, Any] = dict(data)
        moves = []
        for name, field in _fields(schema).items():
            paths = _read_paths(name, field, config)
            if any(len(path) > 1 and _has(data, path) for path in paths):
                continue
            keys = field.get("serialization_alias", name), *(path[0] for path in paths if len(path) == 1), name
            if (key := next((each for each in keys if each in data), None)) is not None:
                renamed.pop(key, None)
                moves.append(([key] if [key] in paths else paths[0], self._renamed(data[key], field["schema"], config)))
        for path, value in moves:
            _put(renamed, path, value)
        return renamed

    def _chosen(self, data: Any, schema: Schema, config: Schema) -> tuple[Schema, Schema]:
        """The schema that describes the data's own structure, past wrappers and unions, and the config over it."""
        while True:
            config = schema.get("config", config)
            if "choices" in schema and schema["type"] in ("union", "tagged-union"):
                choices = schema["choices"].values() if schema["type"] == "tagged-union" else schema["choices"]
                unlabelled = (each[0] if isinstance(each, tuple) else each for each in choices)
                candidates = [self._chosen(data, each, config) for each in unlabelled]
                return max(candidates, key=lambda candidate: self._fit(data, *candidate))
            if schema["type"] == "definition-ref":
                schema = self._by_ref[schema["schema_ref"]]
            elif schema["type"] == "chain":
                schema = schema["steps"][0]
            elif schema["type"] != "json" and (inner := _wrapped(schema)):
                schema = inner
            else:
                return schema, config

    def _fit(self, data: Any, schema: Schema, config: Schema) -> int:
        """How likely it is that this choice of a union wrote the data."""
        if isinstance(data, dict) and schema["type"] in _RECORD_TYPES:
            fit = 0
            for name, field in _fields(schema).items():
                key = field.get("serialization_alias", name)
                fit += 2 if key in data else 1 if name in data else -1
                tag, _ = self._chosen(None, field["schema"], config)
                if key in data and tag["type"] == "literal" and all(isinstance(each, str) for each in tag["expected"]):
                    fit += 0 if _opened(data[key]) in tag["expected"] else _NO_FIT // 2
            return fit
        if isinstance(data, list) and data and (item := _item_schema(schema, 0, len(data))) is not _ANY:
            first = _opened(data[0])
            return max(self._fit(first, *self._chosen(first, item, config)), _NO_FIT + 1)
        return 0 if isinstance(data, dict) and "values_schema" in schema else _NO_FIT


_ANY: Schema = {"type": "any"}


def _opened(raw: Raw) -> dict[str, Any] | list[Raw] | str | None:
    try:
        opened: dict[str, Any] | list[Raw] | str = _open(raw)
    except msgspec.DecodeError:  # a number, say; or not JSON, which validation will report
        return None
    return opened


def _wrapped(schema: Schema) -> Schema | None:
    keys = "schema", "json_schema", "lax_schema", "arguments_schema"
    return next((schema[key] for key in keys if isinstance(schema.get(key), dict)), None)


def _fields(schema: Schema) -> Mapping[str, Schema]:
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _item_schema(schema: Schema, at: int, length: int) -> Schema:
    items: Schema | list[Schema] = schema.get("items_schema", _ANY)
    if named := schema.get("arguments_schema") or schema.get("fields"):  # of a named tuple
        items = [each["schema"] for each in named] if isinstance(named, list) else _ANY
    if not isinstance(items, list):
        return items
    if (repeated := schema.get("variadic_item_index")) is not None and at > repeated:
        at = max(repeated, at + len(items) - length)
    return items[at] if at < len(items) else _ANY


def _read_paths(name: str, field: Schema, config: Schema) -> list[_Path]:
    alias = field.get("validation_alias") if config.get("validate_by_alias", True) else None
    if alias is None:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("populate_by_name") or config.get("validate_by_name") else paths


def _has(data: Any, path: _Path) -> bool:
    try:
        for step in path[:-1]:
            data = _opened(data[step])
        return not isinstance(data, str) and data[path[-1]] is not None
    except (LookupError, TypeError):
        return False


def _put(tree: Any, path: _Path, value: Raw) -> None:
    """Does nothing if another field is in the way, which a send then notices."""
    step, *rest = path
    if isinstance(tree, Raw) or isinstance(tree, list) != isinstance(step, int):
        return
    if isinstance(step, int):
        tree.extend([None] * (max(step + 1, -step) - len(tree)))
    if not rest:
        tree[step] = value
        return
    if (tree[step] if isinstance(step, int) else tree.get(step)) is None:
        tree[step] = [] if isinstance(rest[0], int) else {}
    _put(tree[step], rest, value)
