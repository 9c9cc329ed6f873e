"""A span around each request. It has the route's pattern and never the path, which may hold a receipt."""

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .paths import route_path
from .route import LeanRoute

_W3C = TraceContextTextMapPropagator()
_PROBES = frozenset({"/health", "/ready", "/metrics"})


def traced(app: ASGIApp) -> ASGIApp:
    """Middleware that adds nothing to a request unless the process has set up tracing."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return app
    return _Spans(app, provider.get_tracer("leasebus"))


class _Spans:
    def __init__(self, app: ASGIApp, tracer: trace.Tracer) -> None:
        self._app = app
        self._tracer = tracer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or route_path(scope) in _PROBES:
            return await self._app(scope, receive, send)
        carrier = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        method = scope["method"]
        # The application that we are mounted in may have begun a span for this request.
        nested = "app_root_path" in scope and trace.get_current_span().get_span_context().is_valid

        async def describe_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                if isinstance(route := scope.get("route"), LeanRoute):
                    span.update_name(f"{method} {route.path}")
                    span.set_attribute("http.route", route.path)
                span.set_attribute("http.response.status_code", message["status"])
                if message["status"] >= 500:
                    span.set_status(trace.StatusCode.ERROR)
            await send(message)

        with self._tracer.start_as_current_span(
            method,
            None if nested else _W3C.extract(carrier),
            trace.SpanKind.INTERNAL if nested else trace.SpanKind.SERVER,
            {"http.request.method": method},
            record_exception=False,
        ) as span:
            # The last header of a name counts, so a message without a traceparent of its own descends from this span.
            _W3C.inject(carrier)
            scope["headers"] = [*scope["headers"], (b"traceparent", carrier["traceparent"].encode())]
            return await self._app(scope, receive, describe_and_send)
