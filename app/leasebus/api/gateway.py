"""Dispatch: finds a request's route, checks its caller, runs it, and sends its answer."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import CoroutineType
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from leasebus.model.errors import InternalError, LeasebusError, Unavailable

from .access import Need
from .body import BodyReader
from .call import UNEXPECTED, Call, Reply, Services, encode
from .paths import Paths, WrongMethod
from .route import LeanRoute

log = logging.getLogger(__name__)

_BRIEF_CATCH_UP_SECONDS = 0.5
_NEVER_STARTED = (
    "Leasebus is not running, because its application's lifespan has not been run. Mount it with "
    "`leasebus.asgi.mount(parent, path)`, turn the server's lifespan on or, in a test, enter "
    "`app.router.lifespan_context(app)`."
)


class Gateway:
    """ASGI middleware that answers the API's calls, and passes the rest on to FastAPI's router.

    That router tries its routes one by one and resolves dependencies, which costs more than a whole send.
    """

    _pages: ASGIApp

    def __init__(self, routes: Sequence[LeanRoute], max_body_bytes: int) -> None:
        self._paths = Paths(routes)
        self.bodies = BodyReader(max_body_bytes)
        self._services: Services | None = None
        self._has_started = False

    def in_front_of(self, app: ASGIApp) -> ASGIApp:
        self._pages = app
        return self

    @contextmanager
    def serving(self, services: Services) -> Iterator[None]:
        self._services, self._has_started = services, True
        try:
            yield
        finally:
            self._services = None

    def services(self) -> Services:
        """For another front end. Raises unless the service is running."""
        if self._services is None:
            raise self._not_running()
        return self._services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._pages(scope, receive, send)
        began = time.perf_counter()
        services, route = self._services, None
        reply: Reply | None = None
        try:
            if services is None:
                raise self._not_running()
            route, arguments = self._paths.match(scope)
            call = Call(scope, receive, services)
            if route is None:
                services.access.authenticate(scope, call.headers, Need.NOTHING)
            else:
                scope["route"] = route  # where middleware looks for the path's pattern
                if route.need is not Need.NOTHING and not services.queues.peers.current:
                    await _catch_up(services, route)
                call.caller = services.access.authenticate(scope, call.headers, route.need)
                reply = await self._run(route, call, arguments)
        except WrongMethod as error:
            reply = Reply.refusing(error)
            reply.headers = [(b"allow", error.allowed.encode())]
        except LeasebusError as error:
            reply = Reply.refusing(error)
        except Exception:
            # The route's pattern, not the path, which may hold a receipt.
            log.exception("%s %s failed", scope["method"], route.path if route else "a page")
            reply = Reply.refusing(InternalError(UNEXPECTED))
        if reply is None:
            return await self._pages(scope, receive, send)

        headers = reply.all_headers(scope.get("root_path", ""))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})
        if route and services:
            services.metrics.counters.on_answer(route.operation_id, reply.status, time.perf_counter() - began)
        return None

    async def _run(self, route: LeanRoute, call: Call, arguments: dict[str, Any]) -> Reply:
        route.authorize(call, arguments)
        if route.query_type:
            arguments["query"] = route.parse_query(call.scope["query_string"])
        elif call.scope["query_string"] and route.need is not Need.NOTHING:
            route.parse_query(call.scope["query_string"])
        try:
            if route.decode:
                arguments["body"] = route.decode(await self.bodies.read(call))
            answer = await route.handler(call, **arguments)
            if isinstance(answer, CoroutineType):  # the rest is a wait, which must not hold the body's memory
                arguments.clear()
                self.bodies.release(call)
                answer = await answer
        finally:
            arguments.clear()  # nor must a client that is slow to read its answer
            if call.held_bytes:
                self.bodies.release(call)
            call.close()
        if isinstance(answer, Reply):
            return answer
        return Reply(route.status, b"" if answer is None else encode(answer))

    def _not_running(self) -> LeasebusError:
        if self._has_started:
            return Unavailable("This instance has stopped. Repeat the call.")
        log.error(_NEVER_STARTED)
        return InternalError(_NEVER_STARTED)


async def _catch_up(services: Services, route: LeanRoute) -> None:
    """Learn of the changes that other instances have answered: the caller's key may be new, or revoked."""
    if not route.during_outage:
        return await services.queues.peers.renew()
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_BRIEF_CATCH_UP_SECONDS):
            await services.queues.peers.renew()
    return None
