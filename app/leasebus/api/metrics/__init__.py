"""What `/metrics` tells Prometheus."""

from .counters import MetricsFile
from .service import Metrics

__all__ = ["Metrics", "MetricsFile"]
