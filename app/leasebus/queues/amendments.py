"""Correcting a failed message where it stands."""

from collections.abc import Awaitable, Callable

from msgspec import UNSET, Raw
from msgspec.structs import asdict

from leasebus.model.envelope import Envelope, PreparedMessage
from leasebus.model.errors import NotFound, invalid
from leasebus.model.fields import encode_text
from leasebus.model.limits import MAX_ID_BYTES
from leasebus.model.message import AmendRequest
from leasebus.model.states import Kind
from leasebus.store.database import Database
from leasebus.store.operations import amending, reading

from .inspection import Inspection
from .writer import Writer


class Amendments:
    def __init__(self, database: Database, writer: Writer, inspection: Inspection) -> None:
        self._database = database
        self._writer = writer
        self._inspection = inspection

    async def amend(
        self, queue: str, request: AmendRequest, prepare: Callable[[Envelope], Awaitable[PreparedMessage]]
    ) -> None:
        """`prepare` checks the message, as it would be after the amend, like one that is sent."""
        operation_id = encode_text(request.operation_id, MAX_ID_BYTES, "", "operation_id")
        payload = request.payload is not UNSET or request.payload_base64 is not None
        metadata = request.metadata is not UNSET and bytes(request.metadata) != b"null"
        if not payload and not metadata:
            raise invalid("", "payload", "or `metadata` is required: there is nothing to amend.")
        record = await self._inspection.record(queue)
        stored = await self._database.read(reading.message, record.id, operation_id)
        if stored is None:
            raise NotFound(f"The queue {queue!r} has no message {request.operation_id!r}.")
        amending.check_failed(stored.state.state(stored.now))

        content = stored.content
        envelope = Envelope(
            name=content["name"].decode(), version=content["version"], kind=Kind(content["kind"]), **asdict(request)
        )
        if not payload and content["is_binary"]:
            envelope.payload_base64 = content["payload"]
        elif not payload:
            envelope.payload = Raw(content["payload"])
        given = await prepare(envelope)
        await self._writer.write(amending.amend, stored.state.id, given, payload=payload, metadata=metadata)
