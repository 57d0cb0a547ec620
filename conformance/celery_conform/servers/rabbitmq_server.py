"""RabbitMQ: its settings, its handshake, and virtual hosts as namespaces."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import pika
import requests
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from celery_conform.servers.base import LOOPBACK, REQUEST_TIMEOUT, Runner, Server

USER = PASSWORD = "guest"
# The plugin ships with RabbitMQ, and makes a virtual host far sooner than rabbitmqctl starts.
ENABLED_PLUGINS = "[rabbitmq_management].\n"
# Erlang's schedulers otherwise spin while idle, and each is pinned to a core.
ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u"


def configuration(settings: dict[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in settings.items())


class RabbitMQServer(Server):
    name = "rabbitmq"
    _client_errors = (AMQPError, AMQPConnectorException, OSError)

    def __init__(
        self, runner: Runner, port: int, management_port: int, tls_port: int | None = None
    ) -> None:
        super().__init__(runner, tls_port or port)
        self._plain_port = port
        scheme = "amqps" if tls_port else "amqp"
        self._address = f"{scheme}://{USER}:{PASSWORD}@{LOOPBACK}:{self.port}"
        self.url = f"{self._address}/%2F"
        self.management_url = f"http://{USER}:{PASSWORD}@{LOOPBACK}:{management_port}"
        self._api = f"http://{LOOPBACK}:{management_port}/api"

    @contextmanager
    def isolated(self) -> Iterator[str]:
        vhost = f"conform-{uuid.uuid4().hex[:12]}"
        with self._attempt("create a virtual host"):
            # Whoever creates a virtual host through this API is given every permission on it.
            self._request("PUT", f"vhosts/{vhost}")
        try:
            yield f"{self._address}/{vhost}"
        finally:
            if self._runner.is_running():
                with self._attempt("delete a virtual host"):
                    self._request("DELETE", f"vhosts/{vhost}")

    def _handshake(self) -> str:
        version = self._request("GET", "overview").json()["rabbitmq_version"]
        parameters = pika.ConnectionParameters(
            LOOPBACK, self._plain_port, credentials=pika.PlainCredentials(USER, PASSWORD)
        )
        with _silenced(logging.getLogger("pika")):
            pika.BlockingConnection(parameters).close()
        return str(version)

    def _request(self, method: str, path: str) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # A proxy cannot reach our loopback.
            response = session.request(
                method, f"{self._api}/{path}", auth=(USER, PASSWORD), timeout=REQUEST_TIMEOUT
            )
        response.raise_for_status()
        return response


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    """pika logs several tracebacks for each refused connection."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
