"""Brokers of several nodes, all on the loopback interface. Each ends when its `stack` closes."""

import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

import amqp
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from celery_conform.servers import rabbitmq_server
from celery_conform.servers.base import LOOPBACK, START_TIMEOUT
from celery_conform.servers.local import Workspace
from tests.support.waiting import TIMEOUT, wait_until

# Every password here starts with this, so that a test can look for any of them.
SECRET = "hush"


class RedisNode:
    def __init__(self, stack, password, lines, *flags):
        space = Workspace("redis", stack)
        self.port = space.port()
        lines = [f"bind {LOOPBACK}", f"port {self.port}", f"requirepass {password}", *lines]
        arguments = [space.file("redis.conf", "\n".join(lines)), *flags]
        self.process = space.process("bin/redis-server", arguments, {"LC_ALL": "C"})
        self.process.start()
        options = {"socket_timeout": TIMEOUT, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        self.client = stack.enter_context(
            redis.Redis(LOOPBACK, self.port, password=password, **options)
        )
        wait_until(self._answers)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class Sentinels:
    """A master, a replica and three sentinels."""

    def __init__(self, stack, down_after_ms=1000):
        of_data, of_sentinels = f"{SECRET}-data", f"{SECRET}-sentinel"
        common = ['save ""', f"masterauth {of_data}", "repl-diskless-sync-delay 0"]
        self.master = RedisNode(stack, of_data, common)
        follow = f"replicaof {LOOPBACK} {self.master.port}"
        self.replica = RedisNode(stack, of_data, [*common, follow])
        wait_until(lambda: self.master.client.role()[2])
        watch = [
            f"sentinel monitor main {LOOPBACK} {self.master.port} 2",
            f"sentinel auth-pass main {of_data}",
            f"sentinel down-after-milliseconds main {down_after_ms}",
            "sentinel failover-timeout main 3000",
        ]
        self.sentinels = [RedisNode(stack, of_sentinels, watch, "--sentinel") for _ in range(3)]
        options = f"master_name=main&sentinel_password={of_sentinels}"
        self.url = ";".join(
            f"sentinel://:{of_data}@{LOOPBACK}:{each.port}/1?{options}" for each in self.sentinels
        )

    def can_fail_over(self):
        views = [each.client.sentinel_master("main") for each in self.sentinels]
        return all(view["num-slaves"] and view["num-other-sentinels"] == 2 for view in views)


class RabbitCluster:
    """A queue's leader is on the node through which it was declared."""

    def __init__(self, stack, size=3):
        spaces = {f"rabbit{n}@localhost": Workspace("rabbitmq", stack) for n in range(size)}
        first = next(iter(spaces.values()))
        epmd_port, cookie = first.port(), secrets.token_hex()
        first.process("bin/epmd", ["-address", LOOPBACK, "-port", str(epmd_port)], {}).start()
        self.ports, self.nodes, self._controls = [], [], []
        for name, space in spaces.items():
            self.ports.append(space.port())
            Path(space.file(".erlang.cookie", cookie)).chmod(0o600)
            settings = {
                "listeners.tcp.default": f"{LOOPBACK}:{self.ports[-1]}",
                "default_user": "app",
                "default_pass": SECRET,
                "cluster_formation.peer_discovery_backend": "classic_config",
                **{f"cluster_formation.classic_config.nodes.{n}": m for n, m in enumerate(spaces)},
            }
            env = {
                "ERL_EPMD_PORT": str(epmd_port),
                "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
                "RABBITMQ_DIST_PORT": str(space.port()),
                "RABBITMQ_NODENAME": name,
                "RABBITMQ_ALLOW_INPUT": "true",
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"-noinput {rabbitmq_server.ERLANG_FLAGS}",
                "RABBITMQ_CONFIG_FILE": space.file(
                    "rabbitmq.conf", rabbitmq_server.configuration(settings)
                ),
                "RABBITMQ_ENABLED_PLUGINS_FILE": space.file("plugins", "[].\n"),
                "RABBITMQ_MNESIA_BASE": str(space.directory / "data"),
                "RABBITMQ_LOG_BASE": str(space.directory / "log"),
                "RABBITMQ_LOGS": "-",
            }
            self.nodes.append(space.process("lib/rabbitmq/sbin/rabbitmq-server", [], env))
            self.nodes[-1].start()
            self._controls.append(partial(space.process, "lib/rabbitmq/sbin/rabbitmqctl", env=env))
        self.url = ";".join(f"amqp://app:{SECRET}@{LOOPBACK}:{port}/%2F" for port in self.ports)
        self.wait_for(range(size))

    def wait_for(self, numbers):
        wait_until(lambda: all(map(self._answers, numbers)), 2 * START_TIMEOUT)

    def control(self, number, *arguments):
        """Run rabbitmqctl on a node, and return all that it has printed for that node."""
        command = self._controls[number](list(arguments))
        command.start()
        wait_until(lambda: not command.is_running(), START_TIMEOUT)
        return command.output()

    def _answers(self, number):
        assert self.nodes[number].is_running(), self.nodes[number].output()
        address = f"{LOOPBACK}:{self.ports[number]}"
        with suppress(OSError, amqp.AMQPError), amqp.Connection(address, "app", SECRET):
            return True
