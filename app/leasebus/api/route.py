"""How an endpoint is declared.

An endpoint takes the `Call`, then its path parameters by name, and optionally `query` and `body`, each a
struct. Their annotations decode the request and describe it in the OpenAPI document. An endpoint that waits after
using its body returns the wait as a coroutine.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import parse_qsl

import msgspec

from leasebus.model import raw_json
from leasebus.model.errors import InvalidRequest, LeasebusError, invalid
from leasebus.model.fields import check_queue_name

from .access import Need
from .call import Call

Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Any]])


class LeanRoute:
    """An endpoint, with what the gateway needs to call it and the OpenAPI document to describe it."""

    def __init__(
        self,
        method: str,
        path: str,
        handler: Callable[..., Awaitable[Any]],
        *,
        tag: str,
        need: Need,
        answers: Mapping[int, Any] | None,
        errors: Iterable[type[LeasebusError]],
        decode: Callable[[bytes], Any] | None,
        during_outage: bool,
    ) -> None:
        summary, _, description = (handler.__doc__ or "").partition("\n")
        first, *rest = handler.__name__.split("_")
        self.operation_id = first + "".join(word.title() for word in rest)
        self.summary = summary.rstrip(".")
        self.description = " ".join(description.split())
        self.tag = tag
        self.method = method
        self.path = self.path_format = path  # Starlette's routes have both, and middleware reads either
        self.parameters = [part.strip("{}") for part in path.split("/") if part.startswith("{")]
        self.handler = handler
        self.need = need
        self.during_outage = during_outage
        self.errors = list(errors)
        self.hints = get_type_hints(handler, include_extras=True)
        returned = self.hints["return"]
        self.answers = answers or ({204: None} if returned is type(None) else {200: returned})
        self.status = next(iter(self.answers))
        self.body_type = self.hints.get("body")
        self.query_type = self.hints.get("query")
        query_fields = get_type_hints(self.query_type) if self.query_type else {}
        self._lists = {
            name for name, hint in query_fields.items() if any(get_origin(t) is list for t in get_args(hint))
        }
        self.decode = decode
        if self.body_type and not decode:
            decoder = msgspec.json.Decoder(self.body_type)
            self.decode = lambda body: raw_json.decode(decoder, body)

    def authorize(self, call: Call, arguments: dict[str, Any]) -> None:
        """Where the path names no queue, the endpoint checks each queue or name that it comes to."""
        queue = arguments.get("queue")
        call.caller.require(self.need, queue=queue if queue is None else check_queue_name(queue))

    def parse_query(self, query_string: bytes) -> Any:
        try:
            pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict", max_num_fields=2_000)
        except ValueError:
            raise InvalidRequest("The query is not percent-encoded UTF-8, or has too many fields.") from None
        values: dict[str, Any] = {}
        for name, value in pairs:
            if name in self._lists:
                values.setdefault(name, []).append(value)
            elif values.setdefault(name, value) != value:
                raise invalid("", name[:100], "is given twice. Give it once.")
        try:
            return msgspec.convert(values, self.query_type or NoQuery, strict=False)
        except msgspec.ValidationError as error:
            raise raw_json.explain(error) from None


class NoQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A parameter that would be ignored, such as a `wait_seconds` meant for the body, is refused instead."""


class Router:
    """Collects the routes of one subject."""

    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.routes: list[LeanRoute] = []

    def __call__(
        self,
        request_line: str,
        need: Need,
        *errors: type[LeasebusError],
        answers: Mapping[int, Any] | None = None,
        decode: Callable[[bytes], Any] | None = None,
        during_outage: bool = False,
    ) -> Callable[[Endpoint], Endpoint]:
        """`errors` are those beyond what any call can meet. The first of `answers` is the usual one; by default
        it is 200 with the return type, or 204. A route that works `during_outage` goes by the keys last read if the
        database does not answer promptly."""
        method, path = request_line.split()

        def register(handler: Endpoint) -> Endpoint:
            route = LeanRoute(
                method,
                path,
                handler,
                tag=self.tag,
                need=need,
                answers=answers,
                errors=errors,
                decode=decode,
                during_outage=during_outage,
            )
            self.routes.append(route)
            return handler

        return register
