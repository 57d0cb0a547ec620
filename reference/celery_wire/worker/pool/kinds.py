"""The kinds of pool, and what each can do."""

import importlib
from typing import Literal

from msgspec import Struct

from celery_wire.errors import ConfigurationError
from celery_wire.worker.pool.child.base import Host


class PoolKind(Struct, frozen=True):
    name: str
    # The host's module and class. Only the one that is used is imported.
    host: tuple[str, str]
    # Whether one process runs all the tasks, rather than one process each.
    shared: bool
    interrupts: Literal["signal", "message", "none"]
    most: int | None = None

    def load_host(self) -> type[Host]:
        module, name = self.host
        try:
            host: type[Host] = getattr(
                importlib.import_module(f"celery_wire.worker.pool.child.{module}"), name
            )
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"the {self.name} pool needs the package {error.name}"
            ) from None
        return host


POOL_KINDS = {
    kind.name: kind
    for kind in (
        PoolKind("prefork", ("prefork", "PreforkHost"), False, "signal"),
        PoolKind("solo", ("prefork", "PreforkHost"), False, "signal", most=1),
        PoolKind("threads", ("threads", "ThreadHost"), True, "none"),
        PoolKind("gevent", ("gevent", "GreenletHost"), True, "message"),
    )
}
# `async def` tasks have this one to themselves, beside whichever is chosen.
ASYNC_KIND = PoolKind("asyncio", ("asyncio", "CoroutineHost"), True, "message")
