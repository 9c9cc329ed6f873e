"""A bus without a URL. The test's own port stands in for the local service's."""

import logging

import pytest

from leasebus.client import AsyncClient, Bus, Client, InvalidRequest, Unavailable, envelope
from tests.client.shelter import Adopt
from tests.support.ports import free_port


@pytest.mark.parametrize("variable", [None, "", " \n"])
async def test_with_no_url_a_bus_stores_on_the_local_service(service, client, monkeypatch, variable):
    monkeypatch.setattr("leasebus.client.target.DEFAULT_URL", service.url)
    if variable is not None:
        monkeypatch.setenv("LEASEBUS_URL", variable)
    async with Bus() as bus:
        await bus.commands.dispatch(Adopt())
    assert (await client.get_queue("messages")).counts.ready == 1


async def test_it_says_what_to_do_when_no_local_service_answers(monkeypatch, caplog):
    monkeypatch.setattr("leasebus.client.target.DEFAULT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("leasebus.client.http._LONGEST_PAUSE_SECONDS", 0.05)
    with pytest.raises(Unavailable, match=r"`leasebus serve`.*LEASEBUS_URL=in-process"):
        await AsyncClient(retry_seconds=0.3).dispatch(envelope("pet.adopt"))
    ((_, level, warning),) = caplog.record_tuples
    assert level == logging.WARNING and "`leasebus serve`" in warning


def test_running_in_process_is_asked_for(monkeypatch):
    monkeypatch.setenv("LEASEBUS_URL", "in-process")
    bus, handled = Bus(), []

    @bus.handler
    def adopt(command: Adopt):
        handled.append(command)

    bus.sync.commands.dispatch(Adopt())
    assert handled == [Adopt()]
    with pytest.raises(InvalidRequest, match="Only a `Bus`"):
        Client()


@pytest.mark.parametrize("url", ["inprocess", "localhost:8470", "htp://localhost"])
def test_a_mistyped_url_is_refused(monkeypatch, url):
    monkeypatch.setenv("LEASEBUS_URL", url)
    with pytest.raises(InvalidRequest, match="such as http"):
        Bus()
