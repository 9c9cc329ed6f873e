"""HTTP, through the async client and the sync one."""

import asyncio
import socket
import ssl
import traceback
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest

from leasebus.client import (
    AsyncClient,
    Client,
    InternalError,
    InvalidRequest,
    TooLarge,
    Unavailable,
    UnexpectedAnswer,
    envelope,
    http,
)
from tests.client.relay import BAD_GATEWAY, LOSE_ANSWER
from tests.support.ports import free_port
from tests.support.process import run
from tests.support.programs import need
from tests.support.waiting import soon

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"


class OnThreads:
    """A sync client whose calls can be awaited."""

    def __init__(self, *arguments, **options):
        self._client = Client(*arguments, **options)

    def __getattr__(self, name):
        return partial(asyncio.to_thread, getattr(self._client, name))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self._client.close()


@pytest.fixture(params=[AsyncClient, OnThreads], ids=["async", "sync"])
def connect(request):
    return request.param


@pytest.fixture
async def relayed(connect, relay):
    async with connect(relay.url) as client:
        yield client


@asynccontextmanager
async def answering(*parts, context=None):
    """The address of a server that writes these parts in answer to a request's head, and hangs up."""

    async def answer(reader, writer):
        with suppress(OSError):
            await reader.readuntil(b"\r\n\r\n")
            for part in parts:
                writer.write(part)
                await asyncio.sleep(0.01)  # so that the parts arrive apart
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_credentials_in_the_url_are_basic_authentication_and_exclude_a_key(connect, relay):
    url = relay.url.replace("//", "//ada:p%40ss@")
    async with connect(url) as client:
        await client.ready()
    assert b"Authorization: Basic " + b64encode(b"ada:p@ss") in relay.requests[0].head
    with pytest.raises(InvalidRequest, match="beside a key"):
        connect(url, "key")


async def test_the_environments_proxy_is_used_unless_the_host_is_exempt(connect, service, relay, monkeypatch):
    relay.fault = lambda request: b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"
    monkeypatch.setenv("http_proxy", relay.url.removeprefix("http://"))
    for exempt in "other", "127.0.0.1", service.url.removeprefix("http://"):
        monkeypatch.setenv("no_proxy", exempt)
        async with connect(service.url) as client:
            await client.ready()
    assert [each.path for each in relay.requests] == [f"{service.url}/ready"]


async def test_a_proxy_never_sees_the_key_of_an_https_service_and_no_error_shows_its_password(
    connect, service, relay, monkeypatch
):
    password, key = "proxy-password", "the-key"
    relay.fault = lambda request: b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n"
    monkeypatch.setenv("https_proxy", relay.url.replace("//", f"//ada:{password}@"))
    monkeypatch.setenv("no_proxy", "other")
    async with connect(service.url.replace("http", "https"), key, retry_seconds=0) as client:
        with pytest.raises(Unavailable, match="407") as raised:
            await client.ready()
    (request,) = relay.requests
    assert b64encode(f"ada:{password}".encode()) in request.head and key.encode() not in request.head
    assert password not in "".join(traceback.format_exception(raised.value))


async def test_an_upload_that_stalls_times_out(connect, monkeypatch):
    monkeypatch.setattr("leasebus.client.http._SLOWEST_UPLOAD", 1e12)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with connect(url, timeout_seconds=0.1, retry_seconds=0) as client:
            with pytest.raises(Unavailable, match="timed out"):
                await soon(client.send("orders", envelope("large", "x" * 15_000_000)))


async def test_a_traceparent_cannot_add_a_header(relayed, relay):
    with pytest.raises(InvalidRequest, match="`traceparent` must be"):
        await relayed.send("orders", envelope("order.charge", traceparent="x\r\nX-Added: 1"))
    assert b"X-Added" not in relay.requests[0].head


async def test_a_cdns_own_status_for_an_outage_is_repeated(relayed, relay):
    relay.fail_next(b"HTTP/1.1 521 Web Server Is Down\r\ncontent-length: 0\r\n\r\n")
    assert not (await relayed.send("orders", envelope("order.charge"))).duplicate


async def test_a_send_whose_answer_is_lost_is_repeated_with_the_same_bytes(relayed, relay):
    relay.fail_next(LOSE_ANSWER, BAD_GATEWAY)
    sent = await relayed.send("orders", envelope("order.charge"))
    assert sent.duplicate
    assert len(relay.requests) == 3
    assert len({request.body for request in relay.requests}) == 1
    assert (await relayed.get_queue("orders")).counts.ready == 1


async def test_a_claim_and_an_ack_whose_answers_are_lost_strand_and_repeat_nothing(relayed, relay):
    await relayed.send("orders", envelope("order.charge"))
    relay.fail_next(LOSE_ANSWER, None, LOSE_ANSWER)
    (delivery,) = await relayed.claim("orders")
    await relayed.ack(delivery.receipt, send=[("mail", envelope("mail.send"))])
    assert delivery.attempt == 1
    assert (await relayed.get_queue("mail")).counts.ready == 1
    assert not any(delivery.receipt in request.path for request in relay.requests)


async def test_repeating_ends_in_an_error_that_names_the_service_but_no_password(connect):
    port = free_port()
    async with connect(f"http://user:secret@127.0.0.1:{port}", retry_seconds=0.1) as client:
        errors = await asyncio.gather(*(client.send("q", envelope("a")) for _ in range(2)), return_exceptions=True)
    assert [type(error) for error in errors] == [Unavailable] * 2
    assert f"No answer from http://127.0.0.1:{port}" in errors[0].detail
    assert errors[0] is not errors[1]


@pytest.mark.parametrize("status", [200, 301, 404])
async def test_another_server_is_named_as_such_and_not_asked_again(relayed, relay, status):
    relay.fail_next(b"HTTP/1.1 %d Hello\r\ncontent-length: 6\r\n\r\n<html>" % status)
    with pytest.raises(UnexpectedAnswer, match="URL"):
        await relayed.send("orders", envelope("order.charge"))
    assert len(relay.requests) == 1


async def test_a_wait_may_outlast_the_timeout(connect, relay):
    async with connect(relay.url, timeout_seconds=1) as client:
        assert await client.claim("orders", wait_seconds=1.2) == []
    assert len(relay.requests) == 1


@pytest.mark.parametrize(
    "parts",
    [
        [OK[:5], OK[5:20], OK[20:-1], OK[-1:]],
        [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", b"1\r\n}\r\n0\r\n\r\n"],
        [b"HTTP/1.0 200 OK\r\n\r\n{", b"}"],
        [b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n", OK],
        [OK + BAD_GATEWAY],
    ],
    ids=["in pieces", "chunked", "until closed", "after hints", "before another"],
)
async def test_every_framing_of_an_answer_is_read_and_a_closed_connection_is_no_outage(connect, parts):
    async with answering(*parts) as address, connect(f"http://{address}", retry_seconds=0) as client:
        assert [await client.asyncapi() for _ in range(2)] == [{}, {}]


@pytest.mark.parametrize("answer", [OK[:-1], OK[:20], b"SSH-2.0-OpenSSH\r\n", b""])
async def test_a_broken_answer_is_no_answer(connect, answer):
    async with answering(answer) as address, connect(f"http://{address}", retry_seconds=0) as client:
        with pytest.raises(Unavailable, match="No answer"):
            await client.asyncapi()


async def test_a_body_past_the_limit_is_refused_as_such_and_the_client_goes_on(connect, service):
    async with connect(service.url, retry_seconds=0) as client:
        with pytest.raises(TooLarge):
            await client.send("orders", envelope("large", "x" * 20_000_000))
        await client.send("orders", envelope("large", "x" * 1_000_000))
        assert len((await client.claim("orders"))[0].payload) == 1_000_002


async def test_a_fault_of_the_service_is_raised_and_not_repeated(relayed, relay):
    body = b'{"type":"about:blank","title":"Error","status":500,"code":"internal_error","detail":"A bug."}'
    relay.fault = lambda request: b"HTTP/1.1 500 Error\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
    with pytest.raises(InternalError, match="A bug"):
        await relayed.send("orders", envelope("order.charge"))
    assert len(relay.requests) == 1


async def test_a_path_in_the_url_is_kept(connect, relay):
    relay.fault = lambda request: OK
    async with connect(f" {relay.url}/my queues/\n") as client:
        await client.ready()
    assert relay.requests[0].path == "/my%20queues/ready"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """One file, with the key."""
    path = tmp_path_factory.mktemp("tls") / "localhost.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    path.write_text(run(need("openssl"), *options.split(), "-keyout", "-").stdout)
    return path


@pytest.fixture
async def tunnels(monkeypatch):
    """A proxy for https, and the requests that it has had."""
    requests = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        answers, upstream = await asyncio.open_connection("127.0.0.1", int(requests[-1][1].rpartition(b":")[2]))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, upstream), copy(answers, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield requests


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_a_certificate_must_be_trusted_and_name_the_host(connect, certificate, tunnels, is_proxied, monkeypatch):
    async def ready(url):
        http._tls_context.cache_clear()  # as in a new process
        async with connect(url, retry_seconds=0) as client:
            await client.ready()

    monkeypatch.setenv("no_proxy", "other" if is_proxied else "*")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    async with answering(OK, context=context) as address:
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await ready(f"https://{address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        await ready(f"https://{address}")
        assert tunnels == [[b"CONNECT", address.encode()]] * 2 * is_proxied
        with pytest.raises(Unavailable, match="mismatch"):
            await ready(f"https://{address.replace('127.0.0.1', 'localhost')}")
