"""The `harness` fixture, from which a case gets its drivers and namespaces."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Literal, cast

from celery_conform import servers
from celery_conform.drivers.base import OTHER_TASK, PROBE_TASK, Driver, DriverT
from celery_conform.drivers.broadcasts import NODE
from celery_conform.drivers.controller import Controller
from celery_conform.drivers.monitor import Monitor
from celery_conform.drivers.node import Node
from celery_conform.drivers.producer import Producer, ResultReader
from celery_conform.drivers.worker import Worker
from celery_conform.harness.namespace import Namespace
from celery_conform.harness.run import RunHarness
from celery_conform.servers.password_proxy import PasswordProxy
from celery_conform.servers.proxy import Proxy
from celery_conform.servers.rabbitmq_server import RabbitMQServer
from celery_conform.wire import Wire
from celery_conform.wire.messages import new_id

IDLE_ADAPTERS_KEPT = 4
DIAGNOSTIC_LINES = 30
TRAFFIC = "Seen on the wire"


class CannotBeChecked(Exception):
    """The run lacks something that the case needs, so the case is unsupported."""


class NeedsOwnBroker(CannotBeChecked):
    """The case does something that the suite cannot do to a broker that the user provides."""


class CaseHarness:
    """Gives one case its drivers.

    Cases that ask for the same role and settings share an adapter until one of them fails or ends
    it. `namespace=harness.namespace()` gives an adapter that no other case uses. Several adapters
    may share that namespace.
    """

    def __init__(self, run: RunHarness, broker: str) -> None:
        self.run = run
        self.broker = broker
        self.case_failed = False
        self._own: list[Namespace] = []
        self._shared: dict[str, Namespace] = {}
        self._earlier_output: list[str] = []
        run.probe.seen.clear()

    def namespace(
        self,
        results: Literal["redis", "rpc", "any"] | None = None,
        *,
        declared: bool = True,
        server: servers.Server | None = None,
        result_server: servers.Server | None = None,
        **settings: Any,
    ) -> Namespace:
        """A new namespace for this case. Its queues already exist unless `declared` is false."""
        self._own.append(
            self.run.open_namespace(self.broker, results, declared, settings, server, result_server)
        )
        return self._own[-1]

    def require(self, role: str, feature: str) -> None:
        """For a case that sees one role's effect only through another of the implementation's."""
        if not self.run.manifest.claims(role, feature):
            raise CannotBeChecked(f"{role} {feature} is not claimed")

    def server_to_disturb(self) -> servers.Server:
        """A broker that no shared adapter is using, and that keeps its data over a restart."""
        if self.broker in self.run.provided:
            raise NeedsOwnBroker("a provided broker cannot be restarted or made to refuse writes")
        if self.broker == "redis":
            return self.run.persistent_redis
        self.run.close_idle()
        return self.run.server(self.broker)

    def proxy(self, namespace: Namespace, setting: str, kind: type[Proxy] = Proxy) -> Proxy:
        """Puts a proxy before the server in that setting, for adapters that start afterwards."""
        proxy = namespace.cleanup.enter_context(closing(kind(namespace.settings[setting])))
        namespace.settings[setting] = proxy.url
        namespace.proxies.append(proxy)
        return proxy

    def add_login(self, namespace: Namespace) -> None:
        """Gives the broker a new user, whose name and password a URL has to percent-encode."""
        namespace.settings["broker_url"] = self._new_user(namespace, self.broker, "broker_url")
        if self.broker == "rabbitmq":
            namespace.wire = self.second_wire(namespace)

    def add_password(self, namespace: Namespace, setting: str) -> PasswordProxy:
        """Makes the Redis URL in that setting one with a password and no user."""
        proxy = PasswordProxy(self._new_user(namespace, "redis", setting))
        namespace.cleanup.callback(proxy.close)
        namespace.settings[setting] = proxy.url
        return proxy

    def _new_user(self, namespace: Namespace, broker: str, setting: str) -> str:
        user, password = f"conform@{new_id()}", f"p@s:/+%41#?{new_id()}"
        login = self.run.server(broker).login(namespace.settings[setting], user, password)
        return namespace.cleanup.enter_context(login)

    def cut_connections(self) -> None:
        """Closes those of every adapter that this case asked for with `proxied=True`."""
        for namespace in self._shared.values():
            for proxy in namespace.proxies:
                proxy.cut()

    def set_policy(
        self, namespace: Namespace, definition: Mapping[str, Any], pattern: str | None = None
    ) -> None:
        """A RabbitMQ policy for the queues that match, or for the namespace's default queue."""
        if "consumer-timeout" in definition and "rabbitmq" in self.run.provided:
            raise NeedsOwnBroker("a provided RabbitMQ may look for timeouts only once a minute")
        server = cast(RabbitMQServer, self.run.server("rabbitmq"))
        pattern = pattern or f"^{re.escape(namespace.settings['queue'])}$"
        server.set_policy(namespace.settings["broker_url"], pattern, definition)

    def permit_only(self, namespace: Namespace, pattern: str) -> None:
        """Limits RabbitMQ's user, who is also the suite's, to these names in the namespace."""
        server = cast(RabbitMQServer, self.run.server("rabbitmq"))
        server.permit_only(namespace.settings["broker_url"], pattern)

    def second_wire(self, namespace: Namespace) -> Wire:
        """Another connection to the namespace, for use in another thread."""
        wire = type(namespace.wire)(namespace.settings["broker_url"], namespace.wire.traffic)
        namespace.cleanup.callback(wire.close)
        return wire

    def producer(self, **settings: Any) -> Producer:
        return self.driver(Producer, "producer", **settings)

    def reader(self, results: str = "redis", **settings: Any) -> ResultReader:
        return self.driver(ResultReader, "result-reader", results=results, **settings)

    def worker(self, **settings: Any) -> Worker:
        usual: dict[str, Any] = {
            "probe_url": self.run.probe.url,
            "concurrency": 1,
            "tasks": {PROBE_TASK: {"max_retries": 3}},
        }
        return self.driver(Worker, "worker", **(usual | settings))

    def node(self, **settings: Any) -> Node:
        """A worker for cases about control and events."""
        usual: dict[str, Any] = {
            "probe_url": self.run.probe.url,
            "concurrency": 1,
            "tasks": {PROBE_TASK: {"max_retries": 3}, OTHER_TASK: {}},
            "node_name": NODE,
        }
        return self.driver(Node, "worker", **(usual | settings))

    def controller(self, **settings: Any) -> Controller:
        return self.driver(Controller, "controller", **settings)

    def monitor(self, **settings: Any) -> Monitor:
        return self.driver(Monitor, "monitor", **settings)

    def driver(
        self,
        kind: type[DriverT],
        role: str,
        *,
        namespace: Namespace | None = None,
        results: str | None = None,
        declared: bool = True,
        group: str = "",
        proxied: bool = False,
        **settings: Any,
    ) -> DriverT:
        """Only cases that name the same `group` share an adapter."""
        key = json.dumps(
            [self.broker, role, results, declared, group, proxied, settings], sort_keys=True
        )
        if namespace is not None:
            own_key = json.dumps(
                [key, namespace.settings | {"broker_url": "", "result_backend": ""}]
            )
            return self._launch_once(
                own_key, lambda: self.run.launch(kind, role, namespace, settings)
            )
        if key not in self._shared and key in self.run.idle:
            self._shared[key] = self.run.idle.pop(key)
        if key not in self._shared:
            new = self._shared[key] = self.run.open_namespace(
                self.broker, results, declared, settings
            )
            if proxied:
                self.proxy(new, "broker_url")
                if new.result_store:
                    self.proxy(new, "result_backend")
            self._launch_once(key, lambda: self.run.launch(kind, role, new, settings))
        return cast(DriverT, self._shared[key].drivers[0])

    def _launch_once(self, key: str, launch: Callable[[], DriverT]) -> DriverT:
        """Remembers a failed start, so that later cases with these settings fail at once."""
        if key in self.run.failed_starts:
            problem, self._earlier_output = self.run.failed_starts[key]
            raise AssertionError(f"{problem} (in an earlier case with the same settings)")
        try:
            return launch()
        except AssertionError as error:
            output = [line for driver in self._drivers() for line in list(driver.adapter.log)]
            self.run.failed_starts[key] = (str(error), output)
            raise

    def _namespaces(self) -> list[Namespace]:
        return [*self._own, *self._shared.values()]

    def _drivers(self) -> list[Driver]:
        return [driver for namespace in self._namespaces() for driver in namespace.drivers]

    def check_again(self) -> None:
        for driver in self._drivers():
            driver.check_again()

    def diagnostics(self) -> Iterator[tuple[str, list[str]]]:
        for namespace in self._namespaces():
            yield TRAFFIC, namespace.wire.traffic[-DIAGNOSTIC_LINES:]
        yield "Reported by tasks", self.run.probe.seen[-DIAGNOSTIC_LINES:]
        yield "Output in that earlier case", self._earlier_output
        for driver in self._drivers():
            yield f"Last output of the {driver.adapter.role}", list(driver.adapter.log)

    def clear(self) -> None:
        with ExitStack() as ending:
            for namespace in self._own:
                ending.callback(namespace.cleanup.close)
            for key, namespace in self._shared.items():
                if self.case_failed or any(
                    a.adapter.exit_status is not None for a in namespace.drivers
                ):
                    ending.callback(namespace.cleanup.close)
                else:
                    self.run.idle[key] = namespace
                    namespace.drivers[0].clear()
        self.run.close_idle(keep=IDLE_ADAPTERS_KEPT)
