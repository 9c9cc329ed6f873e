"""The buses for synchronous code."""

from typing import Any, Generic, NamedTuple, TypeVar, Unpack, overload

from ..blocking import Blocking, blocking, run
from ..envelopes import SendOptions
from .buses import CommandBus, Dispatched, EventBus, QueryBus
from .flows import FlowBus
from .messages import Returns

R = TypeVar("R")


class SyncDispatched(Generic[R]):
    def __init__(self, twin: Dispatched[R]) -> None:
        self._twin = twin
        self.operation_id = twin.operation_id

    def result(self, timeout_seconds: float = 30) -> R:
        return run(self._twin.result, timeout_seconds)


class SyncCommandBus(Blocking[CommandBus]):
    @overload
    def dispatch(
        self, command: Returns[R], *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> SyncDispatched[R]: ...
    @overload
    def dispatch(
        self, command: object, *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> SyncDispatched[Any]: ...
    def dispatch(
        self, command: object, *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> SyncDispatched[Any]:
        return SyncDispatched(run(lambda: self._twin.dispatch(command, connection=connection, **options)))


class SyncEventBus(Blocking[EventBus]):
    publish = blocking(EventBus.publish)


class SyncQueryBus(Blocking[QueryBus]):
    @overload
    def execute(self, query: Returns[R], *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> R: ...
    @overload
    def execute(self, query: object, *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> Any: ...
    def execute(self, query: object, *, timeout_seconds: float = 30, **options: Unpack[SendOptions]) -> Any:
        return run(lambda: self._twin.execute(query, timeout_seconds=timeout_seconds, **options))


class SyncFlowBus(Blocking[FlowBus]):
    start = blocking(FlowBus.start)
    fan_out = blocking(FlowBus.fan_out)
    wait = blocking(FlowBus.wait)

    @overload
    def results(self, command: type[Returns[R]], id: str | None = None, *, step: int | None = None) -> list[R]: ...
    @overload
    def results(self, command: type, id: str | None = None, *, step: int | None = None) -> list[Any]: ...
    def results(self, command: type, id: str | None = None, *, step: int | None = None) -> list[Any]:
        return run(lambda: self._twin.results(command, id, step=step))


class SyncBuses(NamedTuple):
    commands: SyncCommandBus
    events: SyncEventBus
    queries: SyncQueryBus
    flows: SyncFlowBus
