import pytest

from tests.flows.api import Flow
from tests.support.api import Queue


@pytest.fixture
def flow(http):
    return Flow(http)


@pytest.fixture
def other(http):
    return Queue(http, "other")
