"""Builds leasebus-client from the source files of the whole package."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = ["cli", "client", "model", "testing"]
PARTS += ["__init__.py", "__main__.py", "batching.py", "logs.py", "py.typed", "tracing.py"]


class ClientParts(BuildHookInterface):
    def initialize(self, version, build_data):
        in_archive = Path(self.root, "leasebus")  # a source archive holds its own copy
        source = in_archive if in_archive.exists() else Path(self.root, "../../app/leasebus").resolve()
        build_data["force_include"] |= {str(source / part): f"leasebus/{part}" for part in PARTS}
