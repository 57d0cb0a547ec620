"""Decodes a body as its labels say (spec, chapter 3). Pickle is never loaded."""

import bz2
import json
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import msgpack

from celery_conform.capture.model import CaptureError, Finding
from celery_conform.capture.schema_checks import shown

BODY_LIMIT = 16 * 2**20
JSON = "application/json"
MSGPACK = "application/x-msgpack"

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lambda: lzma.LZMADecompressor(memlimit=256 * 2**20),
}


class Undecodable(Exception):
    """A body cannot be decoded. `finding` says why."""

    def __init__(self, field: str, problem: str, requirement: str | None = None) -> None:
        self.finding = Finding(field, problem, requirement)


def decode(data: bytes, content_type: Any, compression: Any) -> Any:
    if compression:
        data = _decompress(data, compression)
    if len(data) > BODY_LIMIT:
        raise CaptureError(f"the body is larger than the limit of {BODY_LIMIT // 2**20} MiB")
    if content_type == MSGPACK:
        try:
            return msgpack.unpackb(data)
        except ValueError as error:
            raise Undecodable("body", f"is not MessagePack: {error!r}", "ENC-014") from None
    try:
        return json.loads(data.decode())
    except ValueError as error:
        if content_type == JSON:
            raise Undecodable("body", f"is not JSON in UTF-8: {error}", "ENC-002") from None
        problem = f"is not checked: the spec does not cover {shown(content_type)}"
        raise Undecodable("body", problem) from None


def _decompress(data: bytes, method: Any) -> bytes:
    if not isinstance(method, str) or method not in _DECOMPRESSORS:
        raise Undecodable("body", f"is not checked: it is compressed with {shown(method)}")
    decompressor = _DECOMPRESSORS[method]()
    try:
        plain: bytes = decompressor.decompress(data, BODY_LIMIT + 1)
    except (zlib.error, lzma.LZMAError, OSError) as error:
        cause = "it is a gzip file" if data.startswith(b"\x1f\x8b") else error
        raise Undecodable("body", f"does not decompress: {cause}", "ENC-016") from None
    if len(plain) <= BODY_LIMIT and not decompressor.eof:
        raise Undecodable("body", "does not decompress: it is cut short", "ENC-016")
    return plain
