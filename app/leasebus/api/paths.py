"""Finding a request's route. Matching the path as it was sent is what lets an id hold an encoded slash."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote

from starlette.types import Scope

from leasebus.model.errors import MethodNotAllowed, invalid

from .route import LeanRoute


class WrongMethod(MethodNotAllowed):
    def __init__(self, allowed: str) -> None:
        super().__init__(f"This path takes only {allowed}.")
        self.allowed = allowed


def route_path(scope: Scope) -> str:
    """The decoded path, without the prefix that the application is mounted or proxied under."""
    path: str = scope["path"]
    prefix = scope.get("root_path")
    return path[len(prefix) :] if prefix and path.startswith(prefix + "/") else path


def _encoded_path(scope: Scope) -> str:
    """`route_path` with the escapes that it was sent with."""
    path: str = route_path(scope) if scope.get("root_path") else scope["path"]
    if b"%" in (raw := scope.get("raw_path") or b""):
        sent: str = raw.decode("latin-1")
        # `raw_path` keeps any prefix, even one that middleware has cut from `path`, so take the end that agrees.
        in_prefix = unquote(sent).count("/") - path.count("/")
        end = "/".join(["", *sent.split("/")[in_prefix + 1 :]])
        if unquote(end) == path:
            return end
    return path.replace("%", "%25")


class _Table:
    """The routes of one method, as the alternatives of one regular expression.

    Each alternative has a group for each parameter, and ends with an empty group that tells which one matched.
    """

    def __init__(self, routes: Iterable[LeanRoute]) -> None:
        self.by_last_group: dict[int | None, tuple[LeanRoute, list[tuple[int, str]]]] = {}
        alternatives, group = [], 1
        for route in sorted(routes, key=lambda route: route.path):  # "{" sorts after letters, so literals win
            parts = ("([^/]*)" if part.startswith("{") else re.escape(part) for part in route.path.split("/"))
            alternatives.append("/".join(parts) + "()")
            parameters = list(enumerate(route.parameters, group))
            group += len(parameters) + 1
            self.by_last_group[group - 1] = route, parameters
        self.pattern = re.compile("|".join(alternatives))


class Paths:
    def __init__(self, routes: Sequence[LeanRoute]) -> None:
        methods = sorted({route.method for route in routes})
        self._tables = {method: _Table(route for route in routes if route.method == method) for method in methods}

    def match(self, scope: Scope) -> tuple[LeanRoute | None, dict[str, Any]]:
        """The route and its path parameters, or None for a path that is not the API's."""
        path = _encoded_path(scope).removesuffix("/")
        table = self._tables.get("GET" if scope["method"] == "HEAD" else scope["method"])
        if table and (found := table.pattern.fullmatch(path)):
            route, parameters = table.by_last_group[found.lastindex]
            arguments = {}
            for group, name in parameters:
                arguments[name] = _decode(found[group], name) if "%" in path else found[group]
            return route, arguments
        if allowed := [method for method, table in self._tables.items() if table.pattern.fullmatch(path)]:
            raise WrongMethod(", ".join(allowed))
        return None, {}


def _decode(segment: str, name: str) -> str:
    try:
        return unquote(segment, errors="strict")
    except UnicodeDecodeError:
        raise invalid("", name, "is not percent-encoded UTF-8.") from None
