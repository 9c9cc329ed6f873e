"""Declaring a class as a message, and finding the class for a name."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args, get_origin

from msgspec import Raw, UnsetType
from pydantic import BaseModel, ValidationError

from leasebus.model.errors import InvalidRequest, invalid
from leasebus.model.states import Kind

from ..envelopes import from_json, to_json
from ..payloads import Codec

C = TypeVar("C", bound=type)
R_co = TypeVar("R_co", covariant=True)

_ATTRIBUTE = "__leasebus__"
_NULL = Raw(b"null")


class Returns(Generic[R_co]):
    """A base that types the result of a command or query: `class GetPet(BaseModel, Returns[Pet])`."""

    __slots__ = ()


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What a message class is on the wire."""

    cls: type
    kind: Kind
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name} version {self.version}"

    # Built on first use, when the classes that their annotations name exist.
    @cached_property
    def _payload(self) -> Codec:
        return Codec(self.cls, "payload")

    @cached_property
    def _result(self) -> Codec | None:
        bases = (base for each in self.cls.__mro__ for base in vars(each).get("__orig_bases__", ()))
        declared = next((get_args(base)[0] for base in bases if get_origin(base) is Returns), Any)
        return None if declared is Any else Codec(declared, "result")

    def schema(self) -> dict[str, Any]:
        return self._payload.json_schema()

    def write(self, message: object) -> Raw:
        """Raises `InvalidRequest`, naming the field, unless a handler would get an equal message."""
        payload = self._payload.write(message)
        if payload == _NULL:
            raise invalid("", "payload", "cannot be null, which stands for a message without fields.")
        return payload

    def read(self, payload: bytes) -> Any:
        return self._payload.read(payload)

    def write_result(self, result: object) -> Raw | UnsetType:
        """Likewise for whoever waits. A result may also be what pydantic converts to its type, such as a dict."""
        if self._result is None or result is None or isinstance(result, Raw):
            return to_json(result)
        try:
            return self._result.write(result)
        except InvalidRequest as refusal:
            try:
                return self._result.write(self._result.convert(result))
            except ValidationError:
                raise refusal from None

    def read_result(self, result: bytes) -> Any:
        return from_json(Raw(result)) if self._result is None else self._result.read(result)


class _Declarer:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def __call__(self, name: str | None = None, *, version: int = 1, by_class: bool = False) -> Callable[[C], C]:
        """Declare a pydantic model or a dataclass as a message.

        `by_class` takes the class's own name instead, so that renaming it strands the messages already sent.
        """
        if not (name is None if by_class else isinstance(name, str) and name):
            raise TypeError(f'Write either @{self._kind}("some.name") or @{self._kind}(by_class=True).')

        def declare(cls: C) -> C:
            if not (issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)):
                raise TypeError(f"{cls.__name__} must be a pydantic model, or have @dataclass below @{self._kind}.")
            setattr(cls, _ATTRIBUTE, Declaration(cls, self._kind, name or cls.__name__, version))
            return cls

        return declare


command = _Declarer(Kind.COMMAND)
event = _Declarer(Kind.EVENT)
query = _Declarer(Kind.QUERY)


def declaration_of(cls: Any) -> Declaration:
    # Not inherited: a subclass would travel under its parent's name and arrive without its own fields.
    declaration = getattr(cls, "__dict__", {}).get(_ATTRIBUTE)
    if not isinstance(declaration, Declaration):
        raise TypeError(f"{cls!r} is not a message. Declare it with @command, @event or @query.")
    return declaration


class Registry:
    """The message classes of one bus: those added, handled or sent."""

    def __init__(self) -> None:
        self._declarations: dict[tuple[str, int], Declaration] = {}
        self.fallback: type | None = None  # the class that reads messages of any other name

    def __iter__(self) -> Iterator[Declaration]:
        return iter(list(self._declarations.values()))

    def add(self, cls: type) -> Declaration:
        declaration = declaration_of(cls)
        known = self._declarations.setdefault((declaration.name, declaration.version), declaration)
        if known is not declaration:
            raise TypeError(f"{known.cls!r} and {cls!r} are both {known}. Change the name or version of one.")
        return declaration

    def find(self, name: str, version: int = 1) -> type | None:
        declaration = self._declarations.get((name, version))
        return declaration.cls if declaration else self.fallback
