"""A pytest plugin: the `leasebus` fixture is the real service on a temporary database.

pytest loads this module for every project in the environment, so it imports the rest of Leasebus only on use.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from leasebus.testing.sandbox import Sandbox


@pytest.fixture
def leasebus(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    """An empty Leasebus service for this test. LEASEBUS_URL points at it."""
    if find_spec("leasebus.store") is None:
        pytest.fail(
            "This fixture needs the whole `leasebus` package; only leasebus-client is installed.", pytrace=False
        )
    from leasebus.testing.sandbox import Sandbox

    with ExitStack() as stack:
        sandbox = Sandbox(tmp_path_factory.mktemp("leasebus"), stack)
        monkeypatch.setenv("LEASEBUS_URL", sandbox.url)
        monkeypatch.delenv("LEASEBUS_API_KEY", raising=False)
        yield sandbox
