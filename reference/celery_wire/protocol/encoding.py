"""Serialization and compression (spec chapter 3), within limits of size and depth."""

import bz2
import json
import lzma
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack
from kombu.utils import json as typed_json
from msgspec import Struct

from celery_wire.errors import ConfigurationError, ContentDisallowed, DecodeError, EncodeError
from celery_wire.protocol import models, nesting
from celery_wire.protocol.message import Message
from celery_wire.protocol.text import brief, shorten


class Serializer(Struct, frozen=True):
    """A format for bodies, with the properties that name it."""

    content_type: str
    content_encoding: str
    dumps: Callable[[Any], bytes]
    loads: Callable[[bytes], Any]
    # A bound on how deep these bytes can nest, far cheaper to find than the depth itself.
    deepest: Callable[[bytes], int]
    # Whether they surely nest no deeper than a limit. It costs more, and is seldom in doubt.
    is_shallow: Callable[[bytes, int], bool]


class Compression(Struct, frozen=True):
    """A method of compression, with the header that names it and the names that users give."""

    header: str
    aliases: tuple[str, ...]
    compress: Callable[[bytes], bytes]
    decompressor: Callable[[], Any]


class _JsonWriter(typed_json.JSONEncoder):
    """A type that is registered with kombu keeps its tagged form."""

    def default(self, value: Any) -> Any:
        try:
            return super().default(value)  # type: ignore[no-untyped-call]
        except TypeError:
            if not models.is_model(type(value)):
                raise
        return models.as_plain_data(value)


# The end of a key that JSON has made from a number, a boolean or None.
_CONVERTED_KEY = re.compile(
    rb'": (?:(?<=\d": )|(?<="true": )|(?<="false": )|(?<="null": )|(?<="NaN": )|(?<=Infinity": ))'
)
_JSON_WRITER = _JsonWriter()
_TYPED_READER = json.JSONDecoder(object_hook=typed_json.object_hook)
_PLAIN_READER = json.JSONDecoder()


def _write_json(value: Any) -> bytes:
    data: bytes = _JSON_WRITER.encode(value).encode()
    if _CONVERTED_KEY.search(data):
        models.refuse_equal_keys(data)
    return data


def _read_json(data: bytes) -> Any:
    # The hook costs something for each object, and looking for its tag something for each byte.
    may_be_typed = len(data) > 4096 or b"__type__" in data or b"\\u" in data
    return (_TYPED_READER if may_be_typed else _PLAIN_READER).decode(data.decode())


SERIALIZERS = {
    "json": Serializer(
        "application/json",
        "utf-8",
        _write_json,
        _read_json,
        lambda data: data.count(b"[") + data.count(b"{"),
        nesting.is_shallow_json,
    ),
    "msgpack": Serializer(
        "application/x-msgpack",
        "binary",
        partial(msgpack.packb, default=models.as_plain_data),
        lambda data: msgpack.unpackb(data, strict_map_key=False),
        len,
        nesting.is_shallow_msgpack,
    ),
}
SERIALIZER_NAMES = {serializer.content_type: name for name, serializer in SERIALIZERS.items()}

# An xz header names the memory that it wants. The highest preset needs 65 MiB.
_LZMA_MEMORY_LIMIT = 128 * 2**20
_PIECE = 2**20
# Decoded, a body can take 70 times its own size. One of this many bytes is still harmless.
SMALL_BODY = 2**16

COMPRESSIONS = {
    name: compression
    for compression in (
        # Despite its name, this one is a zlib stream.
        Compression("application/x-gzip", ("gzip", "zlib"), zlib.compress, zlib.decompressobj),
        Compression("application/x-bz2", ("bzip2", "bzip"), bz2.compress, bz2.BZ2Decompressor),
        Compression(
            "application/x-lzma",
            ("lzma", "xz"),
            lzma.compress,
            lambda: lzma.LZMADecompressor(memlimit=_LZMA_MEMORY_LIMIT),
        ),
    )
    for name in (compression.header, *compression.aliases)
}


class Limits(Struct, frozen=True):
    """What a reader accepts: serializers, size in bytes and depth of nesting (SAFE-021)."""

    accept: frozenset[str] = frozenset(SERIALIZERS)
    size: int = 64 * 2**20
    depth: int = 200
    # Content types that are accepted too, and that only a Celery app's own code can decode.
    foreign: frozenset[str] = frozenset()


# `decode`, or in a child process a Celery app's equivalent.
Decoder = Callable[[Message, Limits], Any]


def serializer_name(name: str) -> str:
    """Check a serializer's name or content type, as given in settings or options."""
    known = SERIALIZER_NAMES.get(name, name)
    if "pickle" in name or name == "application/x-python-serialize":
        raise ConfigurationError("pickle is refused, because reading it runs the sender's code")
    if known not in SERIALIZERS:
        raise ConfigurationError(f"unknown serializer {name!r}: use json or msgpack")
    return known


def compression_named(name: str) -> Compression:
    if name not in COMPRESSIONS:
        raise ConfigurationError(f"unknown compression {name!r}: use zlib, bzip2 or lzma")
    return COMPRESSIONS[name]


def dumps(value: Any, serializer: str = "json", limits: Limits | None = None) -> bytes:
    """With `limits`, it raises EncodeError for what a reader with those would refuse."""
    chosen = SERIALIZERS[serializer]
    try:
        data = chosen.dumps(value)
    except Exception as error:  # A value's own __json__ can raise anything.
        raise EncodeError(f"cannot be written as {serializer}: {error}") from None
    if limits:
        _check_size(data, limits)
        if chosen.deepest(data) > limits.depth and not chosen.is_shallow(data, limits.depth):
            try:
                loads(data, serializer, limits)
            except DecodeError as error:
                raise EncodeError(f"would be refused by a reader: {error}") from None
    return data


def _check_size(data: bytes, limits: Limits) -> None:
    if len(data) > limits.size:
        raise EncodeError(
            f"would take {len(data):,} bytes, which is over the limit of {limits.size:,}"
        )


def loads(data: bytes, serializer: str, limits: Limits) -> Any:
    if len(data) > limits.size:
        raise DecodeError(f"the body is larger than the limit of {limits.size} bytes")
    try:
        value = SERIALIZERS[serializer].loads(data)
    except (RecursionError, msgpack.StackError):
        raise _too_deep(limits.depth) from None
    except Exception as error:  # Each typed value's decoder has errors of its own.
        raise DecodeError(f"not valid {serializer}: {shorten(str(error), 200)}") from None
    if SERIALIZERS[serializer].deepest(data) > limits.depth:
        check_depth(value, limits.depth)
    return value


def check_depth(value: Any, limit: int) -> None:
    level = [value] if isinstance(value, list | tuple | dict) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (list, tuple, dict))
        ]
        if not level:
            return
    raise _too_deep(limit)


def count_values(value: Any) -> int:
    """How many values a decoded body holds, its arrays and objects included."""
    level, count = [value], 0
    while level:
        count += len(level)
        level = [
            child
            for parent in level
            if isinstance(parent, list | tuple | dict)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return count


def _too_deep(limit: int) -> DecodeError:
    return DecodeError(f"nested deeper than the limit of {limit} levels")


def decompress(data: bytes, name: object, size_limit: int) -> bytes:
    """Stops at the limit, however far the data would expand (SAFE-022)."""
    if not isinstance(name, str) or name not in COMPRESSIONS:
        raise DecodeError(f"unknown compression {brief(name, 80)}")
    decompressor = COMPRESSIONS[name].decompressor()
    pieces: list[bytes] = []
    size = 0
    try:
        while not decompressor.eof:
            pieces.append(decompressor.decompress(data, min(_PIECE, size_limit + 1)))
            # zlib returns the input that it has not used. The others keep it.
            data = getattr(decompressor, "unconsumed_tail", b"")
            if (size := size + len(pieces[-1])) > size_limit:
                raise DecodeError(
                    f"the body decompresses to more than the limit of {size_limit} bytes"
                )
            if not (pieces[-1] or decompressor.eof):
                raise DecodeError(f"broken {name} compression: the stream ends early")
        return b"".join(pieces)
    except (zlib.error, lzma.LZMAError, OSError) as error:
        raise DecodeError(f"broken {name} compression: {error}") from None
    finally:
        pieces.clear()  # An error's traceback would keep them alive.


def encode(
    value: Any,
    serializer: str = "json",
    compression: str | None = None,
    headers: dict[str, Any] | None = None,
    limits: Limits | None = None,
    **properties: Any,
) -> Message:
    body = dumps(value, serializer, limits)
    headers = headers or {}
    if compression:
        method = compression_named(compression)
        body = method.compress(body)
        if limits:  # Compression makes some bodies longer.
            _check_size(body, limits)
        headers = {**headers, "compression": method.header}
    chosen = SERIALIZERS[serializer]
    return Message(body, chosen.content_type, chosen.content_encoding, headers, **properties)


def accepted_serializer(message: Message, limits: Limits) -> str:
    serializer = SERIALIZER_NAMES.get(message.content_type or "")
    if serializer is None or serializer not in limits.accept:
        raise ContentDisallowed(f"content type {brief(message.content_type, 80)} is not accepted")
    return serializer


def is_small(message: Message) -> bool:
    """Whether decoding the body is sure to take little time and memory."""
    if len(message.body) > SMALL_BODY:
        return False
    try:
        if compression := message.headers.get("compression"):
            decompress(message.body, compression, SMALL_BODY)
    except DecodeError:
        return False
    return True


def decompressed_body(message: Message, limits: Limits) -> bytes:
    compression = message.headers.get("compression")
    return decompress(message.body, compression, limits.size) if compression else message.body


def decode(message: Message, limits: Limits) -> Any:
    serializer = accepted_serializer(message, limits)
    return loads(decompressed_body(message, limits), serializer, limits)
