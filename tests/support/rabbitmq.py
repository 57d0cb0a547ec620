"""What an operator can see and set on a local RabbitMQ."""

import subprocess
from contextlib import contextmanager

import pika
import requests

from celery_conform.servers.install import installed
from tests.support.waiting import TIMEOUT


class VirtualHost:
    """The virtual host at `url`, through the management API."""

    def __init__(self, server, url):
        self._server = server
        self._url = url
        self._name = url.rpartition("/")[2]

    def names(self, kind):
        """`kind` is "queues" or "exchanges"."""
        listing = self._call("GET", f"{kind}/{self._name}?disable_stats=true").json()
        return {each["name"] for each in listing}

    def topology(self):
        """Every queue, exchange and binding, each as text that has all of its declaration."""
        fields = "name source destination routing_key type durable auto_delete exclusive arguments"
        return {
            repr([kind, *map(each.get, fields.split())])
            for kind in ("queues", "exchanges", "bindings")
            for each in self._call("GET", f"{kind}/{self._name}?disable_stats=true").json()
        }

    def ready(self, queue):
        """How many messages wait in the queue. The management API would be seconds behind."""
        with pika.BlockingConnection(pika.URLParameters(self._url)) as connection:
            return connection.channel().queue_declare(queue, passive=True).method.message_count

    def total(self, queue):
        """With those that are held, or wait to be dead-lettered. It is seconds behind."""
        return self._call("GET", f"queues/{self._name}/{queue}").json().get("messages")

    def permit_only(self, pattern, **others):
        permissions = dict.fromkeys(("configure", "write", "read"), pattern) | others
        self._call("PUT", f"permissions/{self._name}/guest", permissions)

    def limit_queues(self, most):
        self._call("PUT", f"vhost-limits/{self._name}/max-queues", {"value": most})

    def set_policy(self, pattern, definition):
        policy = {"pattern": pattern, "definition": definition, "apply-to": "queues"}
        self._call("PUT", f"policies/{self._name}/test", policy)

    def clear_policy(self):
        self._call("DELETE", f"policies/{self._name}/test")

    def delete_queue(self, name):
        self._call("DELETE", f"queues/{self._name}/{name}")

    def _call(self, method, path, body=None):
        with requests.Session() as session:
            session.trust_env = False  # A proxy cannot reach our loopback.
            url = f"{self._server.management_url}/api/{path}"
            response = session.request(method, url, json=body, timeout=TIMEOUT)
        response.raise_for_status()
        return response


@contextmanager
def memory_alarm(server):
    """RabbitMQ stops reading from each connection that publishes."""

    def set_watermark(fraction):
        program = installed("rabbitmq") / "lib/rabbitmq/sbin/rabbitmqctl"
        command = [program, "set_vm_memory_high_watermark", fraction]
        # The node's environment names its epmd and its cookie.
        env = server._runner._env
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True, timeout=3 * TIMEOUT)

    set_watermark("0.000001")
    try:
        yield
    finally:
        set_watermark("0.6")
