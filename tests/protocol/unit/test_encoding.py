import gzip
import math
import pickle
import tracemalloc
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_wire import ContentDisallowed, DecodeError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from tests.support.messages import json_values, message


@given(json_values, st.sampled_from([None, "zlib", "bzip2", "lzma"]))
def test_json_comes_back_unchanged(value, compression):
    assert encoding.decode(encoding.encode(value, "json", compression), Limits()) == value


@pytest.mark.parametrize(
    "value",
    [
        datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
        date(2030, 1, 2),
        time(3, 4),
        Decimal("1.10"),
        UUID(int=7),
        b"text",
        b"\xff\x00",
        2**70,
        math.inf,
    ],
)
def test_typed_values_keep_their_type(value):
    (back,) = encoding.decode(encoding.encode([value]), Limits())
    assert (type(back), back) == (type(value), value)


@pytest.mark.parametrize(("value", "serializer"), [({1}, "json"), (2**70, "msgpack")])
def test_what_cannot_be_written_names_the_serializer(value, serializer):
    with pytest.raises(EncodeError, match=serializer):
        encoding.dumps(value, serializer)


@pytest.mark.parametrize("serializer", ["json", "msgpack"])
def test_the_depth_limit_is_exact(serializer):
    value = []
    for _ in range(199):
        value = [value]
    assert encoding.decode(encoding.encode(value, serializer), Limits()) == value
    with pytest.raises(DecodeError, match="deeper than the limit of 200"):
        encoding.decode(encoding.encode([value], serializer), Limits())


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(b"[" * 100_000, "application/json"), (b"\x91" * 100_000, "application/x-msgpack")],
    ids=["json", "msgpack"],
)
def test_nesting_past_the_decoders_own_limit_is_refused_the_same_way(body, content_type):
    with pytest.raises(DecodeError, match="deeper than the limit of 200"):
        encoding.decode(Message(body, content_type), Limits())


@pytest.mark.parametrize("name", ["zlib", "bzip2"])
def test_a_bomb_is_refused_without_being_expanded(name):
    bomb = message(encoding.compression_named(name).compress(bytes(2**25)), compression=name)
    tracemalloc.start()
    with pytest.raises(DecodeError, match="more than the limit of 8388608 bytes") as caught:
        encoding.decode(bomb, Limits(size=2**23))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert caught.tb
    assert kept < 2**20
    assert peak < 1.5 * 2**23


@pytest.mark.parametrize("name", ["zlib", "bzip2", "lzma"])
def test_a_body_of_several_pieces_comes_back_whole(name):
    value = "abc" * 2**20
    assert encoding.decode(encoding.encode(value, "json", name), Limits()) == value


@pytest.mark.parametrize(
    ("sent", "error", "cause"),
    [
        (message(pickle.dumps(1), "application/x-python-serialize"), ContentDisallowed, "python"),
        (message(content_type=None), ContentDisallowed, "None"),
        (message(b"{"), DecodeError, "not valid json"),
        (message({"__type__": "set", "__value__": 1}), DecodeError, "Unsupported type"),
        (message(gzip.compress(b"1"), compression="gzip"), DecodeError, "broken gzip"),
        (message(zlib.compress(b"1")[:-2], compression="zlib"), DecodeError, "ends early"),
        (message(compression=["zlib"]), DecodeError, "unknown compression"),
    ],
)
def test_an_unreadable_body_names_its_fault(sent, error, cause):
    with pytest.raises(error, match=cause):
        encoding.decode(sent, Limits())
