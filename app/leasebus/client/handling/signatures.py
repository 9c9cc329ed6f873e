"""Reading a function's parameters, however its annotations are written."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


class _UndefinedType(type):
    """Stands for a name that does not exist at run time, such as one imported under `TYPE_CHECKING`."""

    def __getitem__(cls, _: object) -> type:
        return cls

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def is_undefined(annotation: object) -> bool:
    return isinstance(annotation, _UndefinedType)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", repr(function))


def body_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that a partial or a callable object stands for."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def _names_around(body: Callable[..., Any]) -> dict[str, Any]:
    """What a postponed annotation may name: the module's variables, and those of the calls that are defining it."""
    module_names = getattr(body, "__globals__", None) or getattr(sys.modules.get(body.__module__), "__dict__", {})
    names = dict(module_names)
    for frame, _ in reversed([*traceback.walk_stack(sys._getframe())]):
        if frame.f_globals is module_names and name_of(body).startswith(f"{frame.f_code.co_qualname}."):
            names.update(frame.f_locals)
    return names


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its parameters but `*args` and `**kwargs`, with their annotations evaluated."""
    names = _names_around(inspect.unwrap(body_of(function)))
    return [
        each.replace(annotation=_evaluated(each.annotation, names))
        for each in _signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    while isinstance(annotation, str | ForwardRef):
        try:
            annotation = eval(annotation if isinstance(annotation, str) else annotation.__forward_arg__, names)
        except NameError as error:
            if error.name is None or error.name in names:
                raise
            names[error.name] = _UndefinedType(error.name, (), {})
    if type(annotation).__name__ == "TypeAliasType":  # `type Db = ...`, which typing_extensions also has
        return _evaluated(annotation.__value__, names)
    return annotation


def members_of(annotation: Any) -> list[Any]:
    """The types that an annotation allows."""
    if get_origin(annotation) is Annotated:
        return members_of(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in members_of(each)]
    return [annotation]
