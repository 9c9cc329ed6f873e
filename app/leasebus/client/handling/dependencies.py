"""Arguments that are set up before a handler and torn down after it."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeVar, overload

from pydantic.fields import FieldInfo

from .context import Metadata
from .signatures import body_of, is_undefined, members_of, name_of, parameters_of

T = TypeVar("T")

Function = Callable[..., Any]
Overrides = Mapping[Function, Function]


@dataclass(frozen=True)
class _Depends:
    dependency: Function


@overload
def Depends(provider: type[T]) -> T: ...
@overload
def Depends(provider: Callable[..., Iterator[T] | AsyncIterator[T] | Awaitable[T]]) -> T: ...
@overload
def Depends(provider: Callable[..., T]) -> T: ...
def Depends(provider: Function) -> Any:
    """Fill a parameter with what `provider` returns or yields: `db: Annotated[Session, Depends(session)]`.

    What follows a `yield` runs after the handler and before the ack, and is thrown what the handler raised.
    """
    return _Depends(provider)


def _marker(parameter: inspect.Parameter) -> Any:
    """Our `Depends` or FastAPI's, which is known by its name so that FastAPI need not be installed."""
    candidates = parameter.default, *getattr(parameter.annotation, "__metadata__", ())
    return next((each for each in candidates if type(each).__name__ in ("_Depends", "Depends", "Security")), None)


class Injected:
    """A handler or a provider, and where each of its arguments comes from."""

    def __init__(self, function: Function, *, given: int = 0) -> None:
        """The caller supplies the first `given` arguments."""
        self.function = function
        inner = inspect.unwrap(body_of(function))
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
        self.yields = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
        self.needs: dict[str, tuple[object, Injected]] = {}  # by parameter, the key of its value and its provider
        self._metadata: list[str] = []
        parameters = parameters_of(function)
        self.given = parameters[:given]
        for each in parameters[given:]:
            self._plan(each)

    def _plan(self, parameter: inspect.Parameter) -> None:
        where = f"`{parameter.name}` of {name_of(self.function)}"
        types = members_of(parameter.annotation)
        if marker := _marker(parameter):
            provider = marker.dependency or types[0]
            if is_undefined(provider) or provider is parameter.empty or not callable(provider):
                raise TypeError(f"The provider for {where} must be a function or a class that is already defined.")
            key = provider if getattr(marker, "use_cache", True) else object()
            self.needs[parameter.name] = key, Injected(provider)
        elif parameter.name == "metadata" or any(getattr(each, "__name__", None) == "Metadata" for each in types):
            self._metadata.append(parameter.name)
        elif parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo):
            raise TypeError(f"Nothing fills {where}. Give it a plain default or `Depends(...)`, or name it `metadata`.")
        else:
            return
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{where} is filled by name, so it cannot be positional-only.")

    def providers(self, overrides: Overrides) -> Iterator[tuple[object, "Injected"]]:
        """All that it depends on, each after its own dependencies."""
        for key, provider in self.needs.values():
            if replacement := overrides.get(provider.function):
                provider = Injected(replacement)
            yield from provider.providers(overrides)
            yield key, provider

    def call(self, values: Mapping[object, Any], metadata: Metadata, *given: Any) -> Any:
        arguments = dict.fromkeys(self._metadata, metadata)
        for name, (key, _) in self.needs.items():
            arguments[name] = values[key]
        return self.function(*given, **arguments)


Providers = list[tuple[object, Injected]]


@contextmanager
def provided(providers: Providers, metadata: Metadata) -> Iterator[Mapping[object, Any]]:
    """The providers' values by key. Each is called once, however many depend on it."""
    values: dict[object, Any] = {}
    with ExitStack() as stack:
        for key, provider in providers:
            if key not in values:
                value = provider.call(values, metadata)
                values[key] = _enter(stack, value) if provider.yields else value
        yield values


@asynccontextmanager
async def provided_async(providers: Providers, metadata: Metadata) -> AsyncIterator[Mapping[object, Any]]:
    values: dict[object, Any] = {}
    async with AsyncExitStack() as stack:
        for key, provider in providers:
            if key not in values:
                value = provider.call(values, metadata)
                if provider.is_async:
                    values[key] = await (_enter_async(stack, value) if provider.yields else value)
                else:
                    values[key] = _enter(stack, value) if provider.yields else value
        yield values


def _enter(stack: ExitStack | AsyncExitStack, made: Any) -> Any:
    """`made` is a generator, or what `@contextmanager` made of one."""
    manager: AbstractContextManager[Any] = contextmanager(lambda: made)() if isinstance(made, GeneratorType) else made
    value = manager.__enter__()

    @stack.push
    def tear_down(*exception: Any) -> None:  # returns None, so that a provider cannot turn a failure into an ack
        manager.__exit__(*exception)

    return value


async def _enter_async(stack: AsyncExitStack, made: Any) -> Any:
    manager: AbstractAsyncContextManager[Any] = (
        asynccontextmanager(lambda: made)() if isinstance(made, AsyncGeneratorType) else made
    )
    value = await manager.__aenter__()

    @stack.push_async_exit
    async def tear_down(*exception: Any) -> None:
        await manager.__aexit__(*exception)

    return value
