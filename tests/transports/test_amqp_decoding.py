"""Our decoders for pamqp. These fail if a release of pamqp stops using its table, or no longer needs them."""

import pytest
from pamqp import decode, exceptions, frame

from leasebus.transports import amqp_decoding

STOCK = {"shortstr": decode.short_str, "timestamp": decode.timestamp, "table": decode.field_table}
HEADERS, MESSAGE_ID, TIMESTAMP, TYPE = 0x2000, 0x80, 0x40, 0x20  # AMQP's flags for the properties


def properties(flag, value):
    """Decode a content header that has this property, and then a sound one."""
    payload = b"\x00\x3c" + bytes(10) + (flag | TYPE).to_bytes(2) + value + b"\x04next"
    return frame.unmarshal(b"\x02\x00\x01" + len(payload).to_bytes(4) + payload + b"\xce")[2].properties


@pytest.mark.parametrize(
    ("flag", "value", "name", "expected"),
    [
        (MESSAGE_ID, b"\x02\xff\xfe", "message_id", "\udcff\udcfe"),
        (TIMESTAMP, (1_800_000_000 * 10**9).to_bytes(8), "timestamp", None),
        (HEADERS, b"\x00\x00\x00\x04\x01\xfft\x01", "headers", amqp_decoding.UNREADABLE),
    ],
)
def test_a_property_that_pamqp_refuses_is_read_and_so_is_the_next(flag, value, name, expected, monkeypatch):
    for kind, decoder in STOCK.items():
        monkeypatch.setitem(decode.METHODS, kind, decoder)
    with pytest.raises(exceptions.UnmarshalingException):
        properties(flag, value)

    amqp_decoding.make_tolerant()

    decoded = properties(flag, value)
    assert (getattr(decoded, name), decoded.message_type) == (expected, "next")
