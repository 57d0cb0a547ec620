import struct
from datetime import datetime
from decimal import Decimal

import amqp
import pytest
from amqp.serialization import decode_properties_basic
from hypothesis import given
from hypothesis import strategies as st

from celery_wire.brokers.rabbitmq.properties import decode_properties

names = st.text(max_size=20) | st.sampled_from(["id", "task"])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.datetimes(datetime(1970, 1, 1))
    | st.integers(-(10**6), 10**6).map(lambda cents: Decimal(cents) / 100),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)
TEXTS = ("content_type", "content_encoding", "correlation_id", "reply_to", "expiration")
TEXTS += ("message_id", "type", "user_id", "app_id")
properties = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(TEXTS, names),
        "application_headers": st.dictionaries(names, values, max_size=4),
        "delivery_mode": st.integers(1, 2),
        "priority": st.integers(0, 255),
        "timestamp": st.integers(0, 2**64 - 1),
    },
)


@given(properties)
def test_it_reads_what_py_amqp_reads(given_properties):
    written = amqp.Message(**given_properties)._serialize_properties()
    assert repr(decode_properties(written, 0)) == repr(decode_properties_basic(written, 0)[0])


# The values are written out, since older versions of py-amqp misread `b`, `B`, `s` and `l`.
@pytest.mark.parametrize(
    ("kind", "size", "value"),
    [
        ("t", 1, True),
        ("b", 1, -0x3F),
        ("B", 1, 0xC1),
        ("s", 2, -0x3E3F),
        ("U", 2, -0x3E3F),
        ("u", 2, 0xC1C1),
        ("I", 4, -0x3E3E3E3F),
        ("i", 4, 0xC1C1C1C1),
        ("L", 8, -0x3E3E3E3E3E3E3E3F),
        ("l", 8, -0x3E3E3E3E3E3E3E3F),
        ("f", 4, float.fromhex("-0x1.838382p+4")),
        ("d", 8, float.fromhex("-0x1.1c1c1c1c1c1c1p+29")),
    ],
)
def test_it_reads_the_numbers_that_only_other_clients_write(kind, size, value):
    entries = b"\x01a" + kind.encode() + b"\xc1" * size + b"\x01bV"
    written = b"\x20\x00" + struct.pack(">I", len(entries)) + entries
    assert decode_properties(written, 0) == {"application_headers": {"a": value, "b": None}}
