"""The resources that all the cases of a run share."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any, cast

from celery_conform import servers
from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.preloading import ForkServer
from celery_conform.adapters.process import Adapter, AdapterWillNotStart, inherited_environment
from celery_conform.drivers.base import DriverT
from celery_conform.drivers.probe import Probe
from celery_conform.harness.namespace import Namespace
from celery_conform.servers.provided import ProvidedRabbitMQ, ProvidedRedis
from celery_conform.servers.rabbitmq_server import RabbitMQServer
from celery_conform.wire import RabbitWire, RedisWire, ResultStore, Wire

QUEUE_ARGUMENTS = {
    "max_priority": "x-max-priority",
    "type": "x-queue-type",
    "single_active_consumer": "x-single-active-consumer",
}


class RunHarness:
    """Owns the brokers, the probe, and the idle adapters that later cases can reuse."""

    def __init__(
        self,
        manifest: Manifest,
        source: servers.Source,
        images: Mapping[str, str | None],
        timeout_scale: float,
    ) -> None:
        self.manifest = manifest
        self.versions: dict[str, dict[str, str]] = {}
        self.provided: set[str] = set()
        self.idle: dict[str, Namespace] = {}
        self.failed_starts: dict[str, tuple[str, list[str]]] = {}
        self._source, self._images, self.timeout_scale = source, images, timeout_scale
        self._servers: dict[str, servers.Server] = {}
        self._roles_seen_ready: set[str] = set()
        self._cleanup = ExitStack()
        self.probe = self._cleanup.enter_context(closing(Probe()))

    def close(self) -> None:
        with self._cleanup:
            self.close_idle()

    def close_idle(self, keep: int = 0) -> None:
        """Ends all but `keep` of the idle adapters, the least recently used first."""
        while len(self.idle) > keep:
            self.idle.pop(next(iter(self.idle))).cleanup.close()

    def server(self, broker: str) -> servers.Server:
        if broker not in self._servers:
            starting = servers.start(
                cast(servers.Broker, broker), self._source, self._images[broker]
            )
            self._servers[broker] = self._cleanup.enter_context(starting)
        server = self._servers[broker]
        self.versions[broker] = {"version": server.version, "origin": server.origin}
        return server

    def use_redis(self, url: str) -> None:
        self._servers["redis"] = ProvidedRedis(url, self._cleanup)
        self.provided.add("redis")

    def use_rabbitmq(self, url: str, management_url: str) -> None:
        self._servers["rabbitmq"] = ProvidedRabbitMQ(url, management_url)
        self.provided.add("rabbitmq")

    @cached_property
    def persistent_redis(self) -> servers.Server:
        starting = servers.start("redis", self._source, self._images["redis"], persistent=True)
        return self._cleanup.enter_context(starting)

    @cached_property
    def _fork_server(self) -> ForkServer | None:
        if not self.manifest.preload:
            return None
        try:
            server = ForkServer(self.manifest, inherited_environment())
        except OSError as error:
            raise AdapterWillNotStart(f"The adapter will not start: {error}") from None
        return self._cleanup.enter_context(closing(server))

    def open_namespace(
        self,
        broker: str,
        results: str | None,
        declared: bool,
        settings: Mapping[str, Any],
        server: servers.Server | None = None,
        result_server: servers.Server | None = None,
    ) -> Namespace:
        settings = {"queue": "celery", **settings}
        if results == "any":
            results = "redis" if self.manifest.claims("worker", "redis-results") else "rpc"
        traffic: list[str] = []
        with ExitStack() as stack:
            server = server or self.server(broker)
            url = stack.enter_context(server.isolated())
            wire: Wire = (
                RabbitWire(url, traffic, partial(server.count_messages, url))
                if isinstance(server, RabbitMQServer)
                else RedisWire(url, traffic, settings.get("key_prefix", ""))
            )
            stack.callback(wire.close)
            if declared:
                for queue in settings.get("queues", [{"name": settings["queue"]}]):
                    arguments = {
                        QUEUE_ARGUMENTS[key]: queue[key] for key in queue.keys() & QUEUE_ARGUMENTS
                    }
                    wire.declare(queue["name"], arguments)
            backend, store = "rpc://" if results == "rpc" else None, None
            if results == "redis":
                backend = stack.enter_context((result_server or self.server("redis")).isolated())
                store = ResultStore(backend, traffic)
                stack.callback(store.close)
            urls = {"broker_url": url, "result_backend": backend}
            return Namespace({**urls, **settings}, wire, store, stack.pop_all())

    def launch(
        self, kind: type[DriverT], role: str, namespace: Namespace, settings: Mapping[str, Any]
    ) -> DriverT:
        settings = {**namespace.settings, **settings}
        adapter = Adapter(self.manifest, role, settings, self.timeout_scale, self._fork_server)
        namespace.cleanup.callback(adapter.kill)
        driver = kind(adapter, namespace.wire, namespace.result_store, self.probe, settings)
        namespace.drivers.append(driver)
        try:
            adapter.wait_until_ready()
        except AdapterWillNotStart as error:
            # If the role has started before, these settings are the cause: fail only this case.
            if role in self._roles_seen_ready:
                raise AssertionError(str(error)) from None
            raise
        self._roles_seen_ready.add(role)
        driver.warm_up()
        return driver
