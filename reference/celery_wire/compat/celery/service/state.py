"""A copy of the worker's state, in the places where an app looks for Celery's."""

from collections.abc import Callable
from typing import Any

from celery.worker import state
from kombu.common import PREFETCH_COUNT_MAX
from kombu.entity import Queue
from msgspec import Struct, structs

Ask = Callable[[str, dict[str, Any]], None]


class HeldTask(Struct, frozen=True, eq=False, weakref=True):
    """In place of a Request, in `celery.worker.state`."""

    id: str
    name: str
    type: str
    argsrepr: str | None
    kwargsrepr: str | None
    time_start: float | None
    worker_pid: int | None

    @property
    def task_id(self) -> str:
        return self.id

    @property
    def task_name(self) -> str:
        return self.name

    def info(self, safe: bool = False) -> dict[str, Any]:
        return structs.asdict(self)


class Snapshot(Struct, frozen=True):
    """What the main process knows at one moment."""

    running: list[HeldTask]
    unstarted: list[HeldTask]
    starts: dict[str, int]
    pool_size: int
    pids: list[int]
    queues: list[str]
    prefetch_count: int
    # The attributes of tasks that commands have changed, by the task's name.
    changed: dict[str, dict[str, Any]]


class Pool:
    """In place of Celery's pool."""

    # These hide the read-only properties of Celery's class.
    active = True
    info: Any = None
    num_processes = 0

    @classmethod
    def like(cls, theirs: type) -> Any:
        """Apps tell the kind of pool by its class, or by that class's module."""
        return type(theirs.__name__, (cls, theirs), {"__module__": theirs.__module__})

    def __init__(self, ask: Ask, size: int) -> None:
        self.limit = self.num_processes = size
        self.info = {}
        self._ask = ask

    def grow(self, n: int = 1) -> None:
        self._ask("pool_grow", {"n": n})

    def shrink(self, n: int = 1) -> None:
        self._ask("pool_shrink", {"n": n})

    def restart(self) -> None:
        self._ask("pool_restart", {})


class QoS:
    """In place of kombu's. Once the app has set the prefetch count, the worker keeps to that."""

    def __init__(self, ask: Ask) -> None:
        self.of_worker = 0
        self._of_app = 0
        self._ask = ask

    @property
    def value(self) -> int:
        return self._of_app or self.of_worker

    @value.setter
    def value(self, count: int) -> None:
        self.set(count)

    @property
    def prev(self) -> int:
        return self.value

    def set(self, pcount: int) -> int:
        """0, which is no limit under Celery, leaves the count to the worker again."""
        self._of_app = min(max(int(pcount), 0), PREFETCH_COUNT_MAX)
        self._ask("fix_prefetch", {"count": self._of_app})
        return pcount

    def update(self) -> int:
        """Each change has been passed on already."""
        return self.value

    def increment_eventually(self, n: int = 1) -> int:
        return self.set(self.value + max(n, 0))

    def decrement_eventually(self, n: int = 1) -> int:
        return self.set(max(self.value - n, 1))


class TaskConsumer:
    """In place of the kombu consumer from which Celery's worker gets its tasks."""

    def __init__(self) -> None:
        self.queues: list[Any] = []

    def consuming_from(self, queue: Any) -> bool:
        return getattr(queue, "name", queue) in [each.name for each in self.queues]


class WorkerState:
    """Passes on what the app asks of Celery's Worker and Consumer, and updates what it reads."""

    def __init__(self, worker: Any, ask: Ask) -> None:
        self._app, consumer = worker.app, worker.consumer
        pool: Pool = Pool.like(worker.pool_cls)(ask, worker.concurrency)
        self._pool = worker.pool = consumer.pool = pool
        self._snapshot: Snapshot | None = None  # Celery's sets refer to its tasks only weakly.

        def add_task_queue(
            queue: Any,
            exchange: str | None = None,
            exchange_type: str | None = None,
            routing_key: str | None = None,
            **_: Any,
        ) -> None:
            route = {
                "exchange": exchange,
                "exchange_type": exchange_type,
                "routing_key": routing_key,
            }
            ask("add_consumer", {"queue": getattr(queue, "name", queue), **route})

        self._task_consumer = consumer.task_consumer = TaskConsumer()
        self._qos = consumer.qos = QoS(ask)
        consumer.add_task_queue = add_task_queue
        consumer.cancel_task_queue = lambda queue: ask("cancel_consumer", {"queue": queue})
        worker.stop = worker.terminate = lambda *_, **__: ask("shutdown", {})

    def update(self, snapshot: Snapshot) -> None:
        self._snapshot, held = snapshot, [*snapshot.running, *snapshot.unstarted]
        for theirs, ours in (
            (state.active_requests, snapshot.running),
            (state.reserved_requests, held),
            (state.requests, {each.id: each for each in held}),
            (state.total_count, snapshot.starts),
        ):
            theirs.clear()
            theirs.update(ours)
        state.all_total_count[0] = sum(snapshot.starts.values())
        self._pool.limit = self._pool.num_processes = snapshot.pool_size
        self._pool.info = {"max-concurrency": snapshot.pool_size, "processes": snapshot.pids}
        self._qos.of_worker = snapshot.prefetch_count
        queues = self._app.amqp.queues
        self._task_consumer.queues = [queues.get(name) or Queue(name) for name in snapshot.queues]
        for name, attributes in snapshot.changed.items():
            for attribute, value in attributes.items() if name in self._app.tasks else ():
                setattr(self._app.tasks[name], attribute, value)
