"""OpenTelemetry, set up from its standard variables. Without them, its SDK is not even imported."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)


@contextmanager
def tracing(service_name: str) -> Iterator[trace.Tracer | None]:
    """Export this process's spans, the last of them on leaving. OTEL_SERVICE_NAME wins over `service_name`."""
    provider = _provider(service_name)
    if provider is None:
        yield None
        return
    trace.set_tracer_provider(provider)
    try:
        yield provider.get_tracer("leasebus")
    finally:
        provider.shutdown()  # a forked worker runs no exit handlers


def _variable(*names: str) -> str:
    """The first that is set."""
    return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")


def _provider(service_name: str) -> "TracerProvider | None":
    """Platforms set these variables for every process, so what we cannot honour is a warning and not a refusal."""
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    exporter = _variable("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if exporter == "none" or _variable("SDK_DISABLED") == "true":
        return None
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    if exporter != "console" and (exporter, protocol) != ("otlp", "http/protobuf"):
        log.warning(
            "Tracing is off: the exporter must be console, or otlp over http/protobuf, not %s over %s",
            exporter,
            protocol,
        )
        return None
    try:
        return _exporting(exporter, service_name)
    except ImportError:
        log.warning("Tracing is off. It needs: pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http")
    except ValueError as error:  # the SDK reads some of its variables as it is imported
        log.warning("Tracing is off: an OTEL_ variable is wrong: %s", error)
    return None


def _exporting(exporter: str, service_name: str) -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: service_name}))
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter()))
    return provider
