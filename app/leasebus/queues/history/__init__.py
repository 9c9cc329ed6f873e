"""What has happened in each queue, minute by minute: recording it, and reporting it."""

from .recorder import Recorder
from .reports import Reports

__all__ = ["Recorder", "Reports"]
