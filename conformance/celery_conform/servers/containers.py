"""Brokers in containers, through testcontainers."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from docker.errors import DockerException, NotFound
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.transferable import build_transfer_tar

from celery_conform.servers import rabbitmq_server, redis_server
from celery_conform.servers.base import (
    LOOPBACK,
    STOP_TIMEOUT,
    Broker,
    Server,
    ServerError,
    reserved_port,
)
from celery_conform.servers.watchdog import Watchdog


@dataclass(frozen=True)
class ContainerConfig:
    """What a container is created from.

    `ports` maps each container port to a host port, and `files` maps each path to its text.
    """

    image: str
    ports: dict[int, int]
    command: list[str] | None = None
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


class Container:
    """A container that can be stopped and started again."""

    def __init__(self, engine: DockerClient, config: ContainerConfig, name: str) -> None:
        self.origin = f"docker: {config.image}"
        self._engine = engine
        self._api = engine.client.api
        self._config = config
        self._name = name

    def create(self) -> None:
        # Not DockerContainer: it also starts Ryuk, which publishes a port on every interface.
        with self._attempt("create"):
            created = self._engine.create(
                self._config.image,
                name=self._name,
                command=self._config.command,
                environment=self._config.env,
                # Ports that the engine picks would change at each start.
                ports={f"{port}/tcp": (LOOPBACK, to) for port, to in self._config.ports.items()},
            )
            for path, text in self._config.files.items():
                created.put_archive("/", build_transfer_tar(text.encode(), path, 0o644))

    def start(self) -> None:
        with self._attempt("start"):
            self._api.start(self._name)

    def stop(self, kill: bool) -> None:
        with self._attempt("stop"):
            if kill:
                self._api.kill(self._name)
            else:
                self._api.stop(self._name, timeout=STOP_TIMEOUT)
            self._api.wait(self._name)

    def remove(self) -> None:
        with self._attempt("remove"), suppress(NotFound):
            self._api.remove_container(self._name, force=True, v=True)

    def is_running(self) -> bool:
        with self._attempt("inspect"):
            return bool(self._api.inspect_container(self._name)["State"]["Running"])

    def output(self) -> str:
        with self._attempt("read the log of"):
            return str(self._api.logs(self._name).decode(errors="replace"))

    def run_tool(self, program: str, *arguments: str) -> None:
        with self._attempt(f"run {program} in"):
            container = self._engine.client.containers.get(self._name)
            status, output = container.exec_run([program, *arguments])
        if status:
            raise ServerError(f"Could not run {program}: {output.decode(errors='replace')}")

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        try:
            yield
        except (DockerException, OSError) as error:
            raise ServerError(
                f"Docker could not {action} a container of {self._config.image}: {error}\n"
                "--brokers-from=local needs neither Docker nor an image."
            ) from None


def connect() -> DockerClient:
    """The Docker engine, provided that it answers and that we share its loopback interface."""
    try:
        engine = DockerClient()
        engine.client.ping()
        is_local = engine.host() in ("localhost", LOOPBACK, "::1")
        shares_loopback = is_local and engine.find_host_network() in (None, "host")
    except (DockerException, OSError) as error:
        raise ServerError(f"No Docker engine answers: {error}") from None
    if not shares_loopback:
        engine.client.close()
        raise ServerError(
            "The Docker engine is on another machine, or outside this container, "
            "so the ports that it publishes on its loopback interface are out of reach"
        )
    return engine


@contextmanager
def prepare(engine: DockerClient, broker: Broker, image: str, persistent: bool) -> Iterator[Server]:
    """A server that is ready to be started."""
    with ExitStack() as stack:
        stack.callback(engine.client.close)
        port = stack.enter_context(reserved_port())
        if broker == "redis":
            container = stack.enter_context(_created(engine, _redis(image, port, persistent)))
            yield redis_server.RedisServer(container, port)
        else:
            api_port = stack.enter_context(reserved_port())
            container = stack.enter_context(_created(engine, _rabbitmq(image, port, api_port)))
            yield rabbitmq_server.RabbitMQServer(container, port, api_port)


@contextmanager
def _created(engine: DockerClient, config: ContainerConfig) -> Iterator[Container]:
    name = f"celery-conform-{uuid.uuid4().hex[:12]}"
    container = Container(engine, config, name)
    watchdog = Watchdog("container", name)
    try:
        container.create()
        yield container
    finally:
        container.remove()
        watchdog.cancel()  # Skipped if Ctrl-C interrupts the removal, so the watchdog does it.


def _redis(image: str, port: int, persistent: bool) -> ContainerConfig:
    # A published port's clients do not come from the container's own loopback.
    command = ["redis-server", "--protected-mode", "no", *redis_server.options(persistent)]
    return ContainerConfig(image, {6379: port}, command)


def _rabbitmq(image: str, port: int, api_port: int) -> ContainerConfig:
    settings, plugins = "/etc/celery-conform/rabbitmq.conf", "/etc/celery-conform/enabled_plugins"
    return ContainerConfig(
        image,
        {5672: port, 15672: api_port},
        env={
            "RABBITMQ_CONFIG_FILE": settings,
            "RABBITMQ_ENABLED_PLUGINS_FILE": plugins,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": rabbitmq_server.ERLANG_FLAGS,
        },
        files={
            settings: rabbitmq_server.configuration({"loopback_users.guest": "false"}),
            plugins: rabbitmq_server.ENABLED_PLUGINS,
        },
    )
