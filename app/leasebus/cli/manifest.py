"""Reading the TOML file of `leasebus apply`, and checking it as the service would."""

import asyncio
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar

import msgspec

from leasebus.bus import Bus
from leasebus.model import raw_json
from leasebus.model.errors import InvalidRequest, TooLarge, invalid
from leasebus.model.fields import Version, check_queue_name
from leasebus.model.limits import Limits
from leasebus.model.message_type import MessageType, MessageTypeRequest
from leasebus.model.queue import QueueChanges
from leasebus.model.route import Route, RouteRequest
from leasebus.model.schedule import Schedule, ScheduleRequest
from leasebus.queues import Queues
from leasebus.store.connect import database_at
from leasebus.store.migrations import migrate

from . import terminal

T = TypeVar("T")

_SECTIONS = "queues", "message_types", "routes", "schedules"

_encode = msgspec.json.Encoder(decimal_format="number").encode


@dataclass
class Manifest:
    """Each resource as the service would answer it, with its defaults filled in."""

    queues: dict[str, QueueChanges] = field(default_factory=dict)
    message_types: list[MessageType] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)


def read(file: BinaryIO) -> Manifest:
    """Ends the command if anything is wrong, after naming every fault."""
    name = str(getattr(file, "name", "-"))
    try:
        document = tomllib.loads(file.read().decode("utf-8-sig"), parse_float=_decimal)
    except (ValueError, RecursionError) as error:
        terminal.fail(f"{name} is not UTF-8 TOML: {error}")
    if not document:  # as a failed script leaves it, and with --prune it would delete everything
        terminal.fail(f"{name} is empty. To declare that there are no routes, write [routes].")
    reader = _Reader(document, Path(name).parent)
    asyncio.run(reader.rehearse())
    for fault in reader.faults:
        terminal.warn(fault)
    if reader.faults:
        terminal.fail(f"{name} has {terminal.counted(len(reader.faults), 'fault')}. Nothing was changed.")
    return reader.manifest


def title(*keys: object) -> str:
    """As the heading of its table is written."""
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key) for key in map(str, keys))


class _Reader:
    def __init__(self, document: dict[str, Any], folder: Path) -> None:
        self._document = document
        self._folder = folder
        self.manifest = Manifest()
        self.faults = [
            f"{title(key)}: is not one of the sections: {', '.join(_SECTIONS)}."
            for key in document
            if key not in _SECTIONS
        ]

    async def rehearse(self) -> None:
        """Put everything to a bus on a scratch database, so that its rules need no second copy here."""
        with TemporaryDirectory() as folder:
            database = database_at(f"sqlite:///{folder}/scratch.db")
            await database.open()
            await migrate(database)
            queues = await Queues.on(database, Limits())
            try:
                await self._put_all(Bus(queues))
            finally:
                await queues.stop()
                await database.close()

    async def _put_all(self, bus: Bus) -> None:
        manifest = self.manifest
        for name, table in self._tables("queues"):
            with self._blaming("queues", name):
                manifest.queues[check_queue_name(name)] = _convert(table, QueueChanges).check()
        for name, _ in self._tables("message_types"):
            for version, table in self._tables("message_types", name):
                with self._blaming("message_types", name, version):
                    number, request = _version(version), _convert(self._with_schema(table), MessageTypeRequest)
                    manifest.message_types.append(await bus.types.put(name, number, request))
        for name, table in self._tables("routes"):
            with self._blaming("routes", name):
                manifest.routes.append(await bus.routes.put(name, _convert(table, RouteRequest)))
        for name, table in self._tables("schedules"):
            with self._blaming("schedules", name):
                manifest.schedules.append(await bus.schedules.put(name, _convert(table, ScheduleRequest)))

    def _tables(self, *keys: str) -> Iterator[tuple[str, dict[str, Any]]]:
        parent: Any = self._document
        for key in keys:
            parent = parent.get(key, {})
        if not isinstance(parent, dict):
            self.faults.append(f"{title(*keys)}: must hold tables headed [{title(*keys)}.NAME].")
            return
        for name, table in parent.items():
            if isinstance(table, dict):
                yield name, table
            else:
                kind = "VERSION" if len(keys) > 1 else "NAME"
                self.faults.append(f"{title(*keys, name)}: belongs in a table headed [{title(*keys)}.{kind}].")

    def _with_schema(self, table: dict[str, Any]) -> dict[str, Any]:
        if "schema_file" not in table:
            return table
        if "schema" in table:
            raise invalid("", "schema_file", "cannot be given with `schema`.")
        try:
            text = (self._folder / str(table.pop("schema_file"))).read_text(encoding="utf-8-sig")
            return table | {"schema": msgspec.json.decode(text.encode(), type=msgspec.Raw)}
        except (OSError, ValueError, RecursionError) as error:
            raise invalid("", "schema_file", f"cannot be read as JSON: {error}") from None

    @contextmanager
    def _blaming(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except (InvalidRequest, TooLarge) as error:
            self.faults.append(f"{title(*keys)}: {error.detail}")


def _convert(table: dict[str, Any], request: type[T]) -> T:
    return raw_json.decode(msgspec.json.Decoder(request), _encode(table))


def _version(key: str) -> int:
    try:
        number: int = msgspec.convert(key, Version, strict=False)
    except msgspec.ValidationError:
        raise InvalidRequest('The heading must end in a version, like [message_types."shop.order.charge".1].') from None
    return number


def _decimal(text: str) -> Decimal:
    """A float would turn a payload's 19.90 into 19.9."""
    if not (number := Decimal(text)).is_finite():
        raise ValueError(f"JSON has no {text}")
    return number
