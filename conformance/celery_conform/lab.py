"""What a run shares (brokers, the probe, adapters between cases) and one case's view of it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, cast

from celery_conform import servers
from celery_conform.adapter import Adapter, AdapterWillNotStart
from celery_conform.manifest import Manifest
from celery_conform.outcomes import NeedsOwnBroker
from celery_conform.probe import Probe
from celery_conform.proxy import Proxy
from celery_conform.remote import NODE, OTHER_TASK, Controller, Monitor, Node
from celery_conform.roles import PROBE_TASK, Actor, Producer, ResultReader, Worker
from celery_conform.servers.provided import ProvidedRabbitMQ, ProvidedRedis
from celery_conform.servers.rabbitmq_server import RabbitMQServer
from celery_conform.wire import RabbitWire, RedisWire, ResultStore, Wire

IDLE_ADAPTERS_KEPT = 4
EVIDENCE_LINES = 30
QUEUE_ARGUMENTS = {"max_priority": "x-max-priority", "type": "x-queue-type"}

A = TypeVar("A", bound=Actor)


@dataclass
class Site:
    """An empty namespace on a broker, and a place for results. Its adapters end with it."""

    settings: dict[str, Any]
    wire: Wire
    result_store: ResultStore | None
    cleanup: ExitStack
    actors: list[Actor] = field(default_factory=list)


class Lab:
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
        self.idle: dict[str, Site] = {}
        self.failed_starts: dict[str, tuple[str, list[str]]] = {}
        self._source, self._images, self._timeout_scale = source, images, timeout_scale
        self._servers: dict[str, servers.Server] = {}
        self._roles_seen_ready: set[str] = set()
        self._cleanup = ExitStack()
        self.probe = self._cleanup.enter_context(closing(Probe()))

    def close(self) -> None:
        with self._cleanup:
            self.close_idle()

    def close_idle(self, keep: int = 0) -> None:
        """Ends shared adapters, those unused for longest first."""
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

    def open_site(
        self,
        broker: str,
        results: str | None,
        declared: bool,
        settings: Mapping[str, Any],
        server: servers.Server | None = None,
    ) -> Site:
        settings = {"queue": "celery", **settings}
        traffic: list[str] = []
        with ExitStack() as stack:
            url = stack.enter_context((server or self.server(broker)).isolated())
            wire: Wire = (
                RedisWire(url, traffic, settings.get("key_prefix", ""))
                if broker == "redis"
                else RabbitWire(url, traffic)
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
                backend = stack.enter_context(self.server("redis").isolated())
                store = ResultStore(backend, traffic)
                stack.callback(store.close)
            urls = {"broker_url": url, "result_backend": backend}
            return Site({**urls, **settings}, wire, store, stack.pop_all())

    def launch(self, kind: type[A], role: str, site: Site, settings: Mapping[str, Any]) -> A:
        settings = {**site.settings, **settings}
        adapter = Adapter(self.manifest, role, settings, self._timeout_scale)
        site.cleanup.callback(adapter.kill)
        actor = kind(adapter, site.wire, site.result_store, self.probe, settings)
        site.actors.append(actor)
        try:
            adapter.wait_until_ready()
        except AdapterWillNotStart as error:
            if role in self._roles_seen_ready:  # So it is these settings that it cannot take.
                raise AssertionError(str(error)) from None
            raise
        self._roles_seen_ready.add(role)
        actor.warm_up()
        return actor


class Bench:
    """Gives one case its adapters.

    Cases that ask for the same role and settings share an adapter until one of them fails or ends
    it. `site=bench.site()` gives one that nobody else uses; several adapters may share that site.
    """

    def __init__(self, lab: Lab, broker: str) -> None:
        self.lab = lab
        self.broker = broker
        self.spoiled = False
        self._own: list[Site] = []
        self._shared: dict[str, Site] = {}
        self._earlier_output: list[str] = []
        lab.probe.seen.clear()

    def site(
        self,
        results: Literal["redis", "rpc"] | None = None,
        *,
        declared: bool = True,
        server: servers.Server | None = None,
        **settings: Any,
    ) -> Site:
        """Its queues exist, as if a peer had come first, unless `declared` is false."""
        self._own.append(self.lab.open_site(self.broker, results, declared, settings, server))
        return self._own[-1]

    def server_to_restart(self) -> servers.Server:
        """One that keeps its data. No shared adapter is connected to it."""
        if self.broker in self.lab.provided:
            raise NeedsOwnBroker("a provided broker cannot be restarted")
        if self.broker == "redis":
            return self.lab.persistent_redis
        self.lab.close_idle()
        return self.lab.server(self.broker)

    def proxy(self, site: Site, setting: str) -> Proxy:
        """Stands between the server whose URL is in that setting and adapters started later."""
        proxy = site.cleanup.enter_context(closing(Proxy(site.settings[setting])))
        site.settings[setting] = proxy.url
        return proxy

    def set_policy(self, site: Site, definition: Mapping[str, Any]) -> None:
        """A RabbitMQ policy for the site's default queue."""
        if "consumer-timeout" in definition and "rabbitmq" in self.lab.provided:
            raise NeedsOwnBroker("a provided RabbitMQ may look for timeouts only once a minute")
        server = cast(RabbitMQServer, self.lab.server("rabbitmq"))
        server.set_policy(site.settings["broker_url"], site.settings["queue"], definition)

    def second_wire(self, site: Site) -> Wire:
        """For use in another thread."""
        wire = type(site.wire)(site.settings["broker_url"], site.wire.traffic)
        site.cleanup.callback(wire.close)
        return wire

    def producer(self, **settings: Any) -> Producer:
        return self.actor(Producer, "producer", **settings)

    def reader(self, results: str = "redis", **settings: Any) -> ResultReader:
        return self.actor(ResultReader, "result-reader", results=results, **settings)

    def worker(self, **settings: Any) -> Worker:
        usual: dict[str, Any] = {
            "probe_url": self.lab.probe.url,
            "concurrency": 1,
            "tasks": {PROBE_TASK: {"max_retries": 3}},
        }
        return self.actor(Worker, "worker", **(usual | settings))

    def node(self, **settings: Any) -> Node:
        """A worker for cases about control and events."""
        usual: dict[str, Any] = {
            "probe_url": self.lab.probe.url,
            "concurrency": 1,
            "tasks": {PROBE_TASK: {"max_retries": 3}, OTHER_TASK: {}},
            "node_name": NODE,
        }
        return self.actor(Node, "worker", **(usual | settings))

    def controller(self, **settings: Any) -> Controller:
        return self.actor(Controller, "controller", **settings)

    def monitor(self, **settings: Any) -> Monitor:
        return self.actor(Monitor, "monitor", **settings)

    def actor(
        self,
        kind: type[A],
        role: str,
        *,
        site: Site | None = None,
        results: str | None = None,
        declared: bool = True,
        group: str = "",
        **settings: Any,
    ) -> A:
        """Only cases that name the same `group` share an adapter."""
        key = json.dumps([self.broker, role, results, declared, group, settings], sort_keys=True)
        if site is not None:
            own_key = json.dumps([key, site.settings | {"broker_url": "", "result_backend": ""}])
            return self._launch_once(own_key, lambda: self.lab.launch(kind, role, site, settings))
        if key not in self._shared and key in self.lab.idle:
            self._shared[key] = self.lab.idle.pop(key)
        if key not in self._shared:
            new = self._shared[key] = self.lab.open_site(self.broker, results, declared, settings)
            self._launch_once(key, lambda: self.lab.launch(kind, role, new, settings))
        return cast(A, self._shared[key].actors[0])

    def _launch_once(self, key: str, launch: Callable[[], A]) -> A:
        """Settings that an adapter could not start with cost one timeout, not one for each case."""
        if key in self.lab.failed_starts:
            problem, self._earlier_output = self.lab.failed_starts[key]
            raise AssertionError(f"{problem} (in an earlier case with the same settings)")
        try:
            return launch()
        except AssertionError as error:
            output = [line for actor in self._actors() for line in list(actor.adapter.log)]
            self.lab.failed_starts[key] = (str(error), output)
            raise

    def _sites(self) -> list[Site]:
        return [*self._own, *self._shared.values()]

    def _actors(self) -> list[Actor]:
        return [actor for site in self._sites() for actor in site.actors]

    def check_again(self) -> None:
        for actor in self._actors():
            actor.check_again()

    def evidence(self) -> Iterator[tuple[str, list[str]]]:
        for site in self._sites():
            yield "Seen on the wire", site.wire.traffic[-EVIDENCE_LINES:]
        yield "Reported by tasks", self.lab.probe.seen[-EVIDENCE_LINES:]
        yield "Output in that earlier case", self._earlier_output
        for actor in self._actors():
            yield f"Last output of the {actor.adapter.role}", list(actor.adapter.log)

    def clear(self) -> None:
        with ExitStack() as ending:
            for site in self._own:
                ending.callback(site.cleanup.close)
            for key, site in self._shared.items():
                if self.spoiled or any(a.adapter.exit_status is not None for a in site.actors):
                    ending.callback(site.cleanup.close)
                else:
                    self.lab.idle[key] = site
                    site.actors[0].clear()
        self.lab.close_idle(keep=IDLE_ADAPTERS_KEPT)
