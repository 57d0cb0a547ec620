"""What a check of a broker or a result backend reports."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """`text` holds no secret. After an error a worker does not start, or cannot do its work."""

    subject: str
    level: Literal["ok", "warning", "error"]
    text: str
