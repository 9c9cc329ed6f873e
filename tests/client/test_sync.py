"""Sync calls among threads, forks and signals."""

import asyncio
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from leasebus.client import Client, NotFound, OperationConflict, envelope
from tests.client.relay import NEVER_ANSWER
from tests.support.process import run
from tests.support.waiting import soon, until


async def test_threads_share_requests_and_a_refusal_fails_only_its_own(relay):
    def use():
        with Client(relay.url) as client, ThreadPoolExecutor(16) as threads:
            client.send("orders", envelope("first", operation_id="50"))
            sends = [threads.submit(client.send, "orders", envelope("a", operation_id=str(n))) for n in range(200)]
            assert isinstance(sends.pop(50).exception(), OperationConflict)
            assert [int(each.result().operation_id) for each in sends] == [n for n in range(200) if n != 50]
            list(threads.map(lambda each: client.ack(each.receipt), client.claim("orders", max_messages=1000)))
            with pytest.raises(NotFound):
                client.get_queue("other")
            return client.get_queue("orders").counts.completed

    assert await asyncio.to_thread(use) == 200
    assert relay.to("/messages/batch")
    assert len(relay.to("/receipts/batch")) < 200


async def test_a_client_that_is_in_use_can_be_pickled(client):
    await client.ready()
    async with pickle.loads(pickle.dumps(client)) as copied:
        assert not (await copied.send("orders", envelope("order.charge"))).duplicate


async def test_a_client_survives_forks_and_new_event_loops_and_starts_no_thread(service, client):
    program = """if True:
        import asyncio, os, sys, threading
        from leasebus.client import AsyncClient, Client, envelope
        client, twin = Client(sys.argv[1]), AsyncClient(sys.argv[1])
        client.send("q", envelope("before"))
        assert threading.active_count() == 1
        child = os.fork()
        for each in [envelope("after") for _ in range(50)]:
            assert client.send("q", each).operation_id == each.operation_id
        if child:
            assert os.waitpid(child, 0)[1] == 0
            for _ in range(2):
                asyncio.run(twin.send("q", envelope("loop")))
    """
    done = await asyncio.to_thread(run, sys.executable, "-c", program, service.url)
    assert (await client.get_queue("q")).counts.ready == 103
    assert done.stderr == ""  # though no client was closed


async def test_a_send_that_a_signal_interrupts_holds_up_neither_its_handler_nor_other_threads(relay, client):
    program = """if True:
        import signal, sys, threading
        from leasebus.client import Client, envelope
        client = Client(sys.argv[1])

        def interrupt(*_):
            behind.start()
            client.send("q", envelope("handler"))
            raise KeyboardInterrupt

        behind = threading.Thread(target=client.send, args=("q", envelope("behind")))
        signal.signal(signal.SIGTERM, interrupt)
        try:
            client.send("q", envelope("first"))
        except KeyboardInterrupt:
            behind.join()
    """
    relay.fail_next(NEVER_ANSWER)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, relay.url)
    try:
        await until(lambda: relay.requests)
        process.terminate()
        assert await soon(process.wait()) == 0
    finally:
        if process.returncode is None:
            process.kill()
    assert {each.name for each in await client.claim("q", max_messages=9)} == {"first", "handler", "behind"}
