"""Envelopes to headers and back, for any input."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET, Raw

from leasebus.model.delivery import Delivery
from leasebus.model.envelope import Envelope, prepare
from leasebus.model.errors import LeasebusError
from leasebus.model.limits import MAX_INTEGER, Limits
from leasebus.model.states import Kind
from leasebus.transports import config, wire

SPELLING = wire.HeaderNames.cloud_events("ce_")
NOW = datetime.now(UTC)
INBOUND = config.BrokerIn(type="kafka", name="stranger", metadata_headers=("tenant",))

words = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=30)
values = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=5)
encoded = lambda strategy: strategy.map(lambda value: Raw(msgspec.json.format(msgspec.json.encode(value))))  # noqa: E731
quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def identity(envelope):
    prepared = prepare(envelope, ("q",), Limits())
    return prepared.operation_id, prepared.identity()


@quickly
@given(
    words,
    words,
    st.integers(1, MAX_INTEGER),
    st.sampled_from(Kind),
    encoded(st.dictionaries(words, values)),
    encoded(values) | st.binary(),
)
def test_identity_survives_the_wire(id, name, version, kind, metadata, body):
    payloads = (UNSET, body) if isinstance(body, bytes) else (body, None)
    delivery = Delivery("", "q", id, name, version, kind, metadata, 1, NOW, 1, NOW, *payloads)
    sent = Envelope(
        **{field: getattr(delivery, field) for field in Envelope.__struct_fields__ if hasattr(delivery, field)}
    )

    headers = {key: value.encode() for key, value in wire.headers_of(delivery, SPELLING, "origin").items()}
    message = wire.BrokerMessage(id.encode(), None, headers, wire.body_of(delivery))

    assert identity(wire.envelope_of(message, SPELLING, INBOUND)) == identity(sent)


noise = st.binary(max_size=12) | st.sampled_from([b"application/json", b"query", b"1", b"{}", b'"\\ud800"'])


@quickly
@given(noise, noise, st.dictionaries(st.sampled_from([*SPELLING, "traceparent", "tenant"]), noise, max_size=3), noise)
def test_any_arrival_is_refused_with_a_reason_or_can_be_delivered(id, key, headers, body):
    with suppress(LeasebusError):
        envelope = wire.envelope_of(wire.BrokerMessage(id, key, headers, body), SPELLING, INBOUND)
        again = msgspec.json.decode(msgspec.json.encode(envelope), type=Envelope)
        assert identity(again) == identity(envelope)
