"""The endpoint that Prometheus scrapes."""

import asyncio
import gzip
from typing import Annotated

from leasebus.model.fields import Request, WaitSeconds, doc

from ..access import Need
from ..call import Call, Reply
from ..route import Router

route = Router("metrics")

_TEXT = b"text/plain; version=0.0.4; charset=utf-8"

_Wait = Annotated[WaitSeconds, doc("How long to wait for a count of the messages to end. The default is 1.")]


class MetricsQuery(Request):
    wait_seconds: _Wait | None = None


@route("GET /metrics", Need.READ, answers={200: "text/plain"}, during_outage=True)
async def metrics(call: Call, query: MetricsQuery) -> Reply:
    """Read the metrics, in Prometheus's text format.

    A key sees the series of the queues that it may read and, if it may read `*`, those of the whole service.
    """
    wait = 1 if query.wait_seconds is None else query.wait_seconds
    text = await call.services.metrics.scrape(lambda queue: call.caller.may(Need.READ, queue), wait)
    headers = [(b"cache-control", b"no-store")]
    if b"gzip" in call.headers.get(b"accept-encoding", b""):
        text = await asyncio.to_thread(gzip.compress, text, compresslevel=1)
        headers.append((b"content-encoding", b"gzip"))
    return Reply(200, text, _TEXT, headers)
