"""RabbitMQ: its settings, its handshake, and virtual hosts as namespaces."""

import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import pika.frame
import requests

from celery_conform.servers.base import LOOPBACK, REQUEST_TIMEOUT, Runner, Server, with_login

USER = PASSWORD = "guest"
PERMISSIONS = ("configure", "write", "read")
# The plugin ships with RabbitMQ, and makes a virtual host far sooner than rabbitmqctl starts.
ENABLED_PLUGINS = "[rabbitmq_management].\n"
# Erlang's schedulers otherwise spin while idle, and each is pinned to a core.
ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u"
# Consumer timeouts are otherwise looked at once a minute. The settings file has no key for this.
ERLANG_FLAGS += " -rabbit channel_tick_interval 500"


def configuration(settings: dict[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in settings.items())


class RabbitMQServer(Server):
    """A RabbitMQ that is managed through its HTTP API. Each namespace is a virtual host."""

    name = "rabbitmq"
    _client_errors = (OSError,)  # The errors of requests are among these.
    _poll_seconds = 0.2  # It takes seconds to start, and needs the CPU for that.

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
        self._login = USER, PASSWORD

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

    @contextmanager
    def login(self, url: str, user: str, password: str) -> Iterator[str]:
        """No other user may then open the virtual host, whose name the URL percent-encodes."""
        address, _, vhost = with_login(url, user, password).rpartition("/")
        name, everything = quote(user, safe=""), dict.fromkeys(PERMISSIONS, ".*")
        with self._attempt("add a user"):
            self._request("PUT", f"users/{name}", {"password": password, "tags": ""})
        try:
            with self._attempt("set permissions"):
                self._request("PUT", f"permissions/{vhost}/{name}", everything)
                self._request("DELETE", f"permissions/{vhost}/{urlsplit(url).username or USER}")
            yield f"{address}/{vhost.replace('-', '%2D')}"
        finally:
            with self._attempt("delete a user"):
                self._request("DELETE", f"users/{name}")

    @contextmanager
    def short_of_memory(self) -> Iterator[None]:
        """A memory alarm: RabbitMQ stops reading from each connection that publishes."""
        alarm = "{resource_limit, memory, node()}"
        self._runner.run_tool("rabbitmqctl", "eval", f"rabbit_alarm:set_alarm({{{alarm}, []}}).")
        try:
            yield
        finally:
            self._runner.run_tool("rabbitmqctl", "eval", f"rabbit_alarm:clear_alarm({alarm}).")

    def permit_only(self, url: str, pattern: str) -> None:
        """Limit the user to these names in the virtual host at `url`."""
        permissions = dict.fromkeys(PERMISSIONS, pattern)
        user = urlsplit(url).username or USER
        with self._attempt("set permissions"):
            self._request("PUT", f"permissions/{url.rpartition('/')[2]}/{user}", permissions)

    def set_policy(self, url: str, pattern: str, definition: Mapping[str, object]) -> None:
        """For the queues whose names match, in the virtual host at `url`."""
        policy = {"pattern": pattern, "definition": definition, "apply-to": "queues"}
        with self._attempt("set a policy"):
            self._request("PUT", f"policies/{url.rpartition('/')[2]}/conform", policy)

    def count_messages(self, url: str, queue: str) -> int:
        """Those that are queued and those that are claimed. AMQP itself counts only the first."""
        path = f"queues/{url.rpartition('/')[2]}/{quote(queue, safe='')}"
        with self._attempt("count messages"):
            # With these the queue itself is asked. The API's statistics can be 5 seconds old.
            reply = self._request("GET", f"{path}?disable_stats=true&enable_queue_totals=true")
        return int(reply.json().get("messages") or 0)

    def _handshake(self) -> str:
        self._request("GET", "whoami")
        with socket.create_connection((LOOPBACK, self._plain_port), REQUEST_TIMEOUT) as peer:
            peer.sendall(pika.frame.ProtocolHeader().marshal())
            received, greeting = b"", None
            while greeting is None:
                # Docker accepts on a published port, then hangs up, until the broker listens.
                if not (more := peer.recv(4096)):
                    raise ConnectionResetError("no answer to the AMQP protocol header")
                received += more
                _, greeting = pika.frame.decode_frame(received)
        if not isinstance(greeting, pika.frame.Method):
            raise ConnectionError("the server does not speak AMQP 0-9-1")
        return str(greeting.method.server_properties["version"])

    def _request(self, method: str, path: str, body: object = None) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # The API is reached as the broker is, with no proxy.
            response = session.request(
                method,
                f"{self._api}/{path}",
                json=body,
                auth=self._login,
                timeout=REQUEST_TIMEOUT,
            )
        response.raise_for_status()
        return response
