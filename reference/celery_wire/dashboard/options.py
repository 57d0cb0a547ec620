"""What the command line says about a dashboard."""

from collections.abc import Sequence

from msgspec import Struct


class Options(Struct, frozen=True):
    """docs/dashboard.md describes them."""

    token: str
    host: str
    port: int
    queues: Sequence[str]
    read_only: bool
    interval: float
    timeout: float
