"""The command, event and query buses."""

from typing import Any, Generic, TypeVar, Unpack, overload

from leasebus.model.states import Kind

from ..envelopes import SendOptions
from .factory import EnvelopeFactory
from .message_bus import MessageBus, Ticket
from .messages import Declaration, Registry, Returns, declaration_of

R = TypeVar("R")


class Dispatched(Generic[R]):
    """A command that has been accepted."""

    def __init__(self, operation_id: str, declaration: Declaration, ticket: Ticket) -> None:
        self.operation_id = operation_id
        self._declaration = declaration
        self._ticket = ticket

    async def result(self, timeout_seconds: float = 30) -> R:
        """What its handler returned. Raises `MessageFailed`, or `TimeoutError`, after which it may still run."""
        result: R = self._declaration.read_result(await self._ticket.result(timeout_seconds))
        return result


class _KindBus:
    _kind: Kind

    def __init__(self, messages: MessageBus, registry: Registry) -> None:
        self._messages = messages
        self.envelopes = EnvelopeFactory(self._kind, registry)


class CommandBus(_KindBus):
    _kind = Kind.COMMAND

    @overload
    async def dispatch(
        self, command: Returns[R], *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> Dispatched[R]: ...
    @overload
    async def dispatch(
        self, command: object, *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> Dispatched[Any]: ...
    async def dispatch(
        self, command: object, *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> Dispatched[Any]:
        """Send a command to its one handler, without waiting for it to run.

        With `connection`, it is sent if and only if that connection's transaction commits.
        """
        envelope = self.envelopes.create(command, **options)
        ticket = await self._messages.send(envelope, connection)
        return Dispatched(envelope.operation_id, declaration_of(type(command)), ticket)


class EventBus(_KindBus):
    _kind = Kind.EVENT

    async def publish(self, event: object, *, connection: Any = None, **options: Unpack[SendOptions]) -> str:
        """Send an event to all who listen, and return its `operation_id`. `connection` is as for a command."""
        envelope = self.envelopes.create(event, **options)
        await self._messages.send(envelope, connection)
        return envelope.operation_id


class QueryBus(_KindBus):
    _kind = Kind.QUERY

    @overload
    async def execute(self, query: Returns[R], *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> R: ...
    @overload
    async def execute(self, query: object, *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> Any: ...
    async def execute(self, query: object, *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> Any:
        """Return what the query's handler returns. Raises `MessageFailed`, or `TimeoutError` after at most 60 s."""
        result = await self._messages.ask(self.envelopes.create(query, **options), timeout_seconds)
        return declaration_of(type(query)).read_result(result)
