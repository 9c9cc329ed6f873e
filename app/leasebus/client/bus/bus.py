"""What an application holds: its buses, message classes and handlers."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, Unpack, overload

from leasebus.model.dispatch import DEFAULT_QUEUE
from leasebus.model.message_type import MessageTypeRequest

from ..clients import AsyncClient
from ..envelopes import to_json
from ..handling.handler import HandlerOptions
from ..target import IN_PROCESS, configured_url
from .buses import CommandBus, EventBus, QueryBus
from .flows import FlowBus
from .handlers import Handlers, Middleware
from .in_process import Scope
from .message_bus import MessageBus
from .messages import Registry
from .sync import SyncBuses, SyncCommandBus, SyncEventBus, SyncFlowBus, SyncQueryBus

H = TypeVar("H", bound=Callable[..., Any])
M = TypeVar("M", bound=Middleware)


class Bus:
    queues: Sequence[str] = (DEFAULT_QUEUE,)  # what `leasebus work` serves when it is given no --queue

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        """`url` and `key` default to `LEASEBUS_URL` (else the local service) and `LEASEBUS_API_KEY`.

        With the URL `"in-process"`, handlers run in this process, and nothing is durable.
        """
        self.registry = Registry()
        self.handlers = Handlers(self.registry)
        self.messages = MessageBus(self.handlers, None)
        self.commands = CommandBus(self.messages, self.registry)
        self.events = EventBus(self.messages, self.registry)
        self.queries = QueryBus(self.messages, self.registry)
        self.flows = FlowBus(self.messages, self.commands.envelopes)
        self.sync = SyncBuses(
            SyncCommandBus(self.commands),
            SyncEventBus(self.events),
            SyncQueryBus(self.queries),
            SyncFlowBus(self.flows),
        )
        self._url, self._key = None if url == IN_PROCESS else url, key
        if configured_url(url) != IN_PROCESS:
            self.connect()

    def connect(self, url: str | None = None, key: str | None = None) -> AsyncClient:
        """Use a service from now on. What is left out is as given at first, in the environment, or the local one."""
        self.messages.client = AsyncClient(url or self._url, key or self._key)
        return self.messages.client

    @overload
    def handler(self, function: H, /, **options: Unpack[HandlerOptions]) -> H: ...
    @overload
    def handler(self, /, **options: Unpack[HandlerOptions]) -> Callable[[H], H]: ...
    def handler(self, function: H | None = None, /, **options: Unpack[HandlerOptions]) -> H | Callable[[H], H]:
        """Have a function, sync or async, handle the messages that its first parameter is annotated with."""

        def add(function: H) -> H:
            self.handlers.add(function, **options)
            return function

        return add if function is None else add(function)

    def middleware(self, function: M) -> M:
        """Wrap every handler in `await function(message, metadata, call_next)`. The first added is outermost."""
        self.handlers.middleware.append(function)
        return function

    def scope(self) -> Scope:
        """In process, the messages sent in this `with` or `async with` block are handled at its end."""
        return Scope()

    async def publish_types(self) -> None:
        """Register the schema of each class in the registry, so that the service refuses what does not fit."""
        if self.messages.client is None:
            raise RuntimeError("There is no service to publish message types to: this bus runs in process.")
        for each in self.registry:
            schema = each.schema()
            request = MessageTypeRequest(kind=each.kind, schema=to_json(schema), description=schema.get("description"))
            await self.messages.client.put_message_type(each.name, each.version, request)

    async def close(self) -> None:
        if self.messages.client:
            await self.messages.client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
