"""The kinds of pool, and what each can do."""

import importlib
from typing import Literal

from msgspec import Struct

from celery_wire.errors import ConfigurationError
from celery_wire.worker.pool.child.base import PoolChild


class PoolKind(Struct, frozen=True):
    """One row of the table in docs/pools.md."""

    name: str
    # The module in `child`, and its class. Only the one that is used is imported.
    child: tuple[str, str]
    # Whether one process runs all the tasks, rather than one process each.
    shared: bool
    # How a running task is stopped.
    interrupts: Literal["signal", "message", "none"]
    most: int | None = None
    # False for the app's process, which is the worker itself to its user.
    is_replaceable: bool = True

    def load_child(self) -> type[PoolChild]:
        module, name = self.child
        try:
            loaded = importlib.import_module(f"celery_wire.worker.pool.child.{module}")
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"the {self.name} pool needs the package {error.name}"
            ) from None
        child: type[PoolChild] = getattr(loaded, name)
        return child


POOL_KINDS = {
    kind.name: kind
    for kind in (
        PoolKind("prefork", ("prefork", "PreforkChild"), False, "signal"),
        PoolKind("solo", ("prefork", "PreforkChild"), False, "signal", most=1),
        PoolKind("threads", ("threads", "ThreadsChild"), True, "none"),
        PoolKind("gevent", ("gevent", "GeventChild"), True, "message"),
    )
}
# `async def` tasks have this one to themselves, beside whichever is chosen.
ASYNC_KIND = PoolKind("asyncio", ("asyncio", "AsyncioChild"), True, "message")
