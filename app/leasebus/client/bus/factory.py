"""From a message to its envelope."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import msgspec

from leasebus.model.envelope import Envelope
from leasebus.model.states import Kind

from ..envelopes import SendOptions, envelope, from_json
from ..handling.context import handling
from .messages import Registry

Enricher = Callable[[Any, dict[str, Any]], None]
E = TypeVar("E", bound=Enricher)

_SENT_BY = {Kind.COMMAND: "commands.dispatch", Kind.EVENT: "events.publish", Kind.QUERY: "queries.execute"}


class EnvelopeFactory:
    """Makes the envelopes of one kind of message."""

    def __init__(self, kind: Kind, registry: Registry) -> None:
        self._kind = kind
        self._registry = registry
        self._middleware: list[Enricher] = []

    def middleware(self, enrich: E) -> E:
        """Have `enrich(message, metadata)` change the metadata of each envelope, in the order added."""
        self._middleware.append(enrich)
        return enrich

    def create(self, message: object, **options: Unpack[SendOptions]) -> Envelope:
        declaration = self._registry.add(type(message))
        if declaration.kind is not self._kind:
            raise TypeError(f"{type(message).__name__} is no {self._kind}. Use `{_SENT_BY[declaration.kind]}`.")
        given = options.get("metadata")
        metadata = from_json(given) if isinstance(given, msgspec.Raw) else dict(given or {})
        # Metadata is part of a message's identity, and a message that names its own id may come from any handler.
        if options.get("operation_id") is None and (current := handling.get()):
            metadata.setdefault("correlation_id", current.metadata.correlation_id)
            metadata.setdefault("causation_id", current.metadata.operation_id)
        for enrich in self._middleware:
            enrich(message, metadata)
        options["metadata"] = metadata or None
        made = envelope(declaration.name, version=declaration.version, kind=self._kind, **options)
        made.payload = declaration.write(message)
        return made
