"""A cell's own durable broker and result backend: their faults, and what they hold at the end."""

import json
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import redis
from kombu.connection import Connection

from benchmarks.backlog import QUEUE
from benchmarks.chaos.judge import Result
from celery_conform import servers
from celery_conform.servers.proxy import Proxy
from tests.support.clusters import RabbitCluster
from tests.support.waiting import wait_until

_TIMEOUT = 180
_KEYS_AT_ONCE = 5000


@dataclass(frozen=True)
class Link:
    """One client's network: a proxy for the broker, and one for the result backend."""

    broker: Proxy
    backend: Proxy

    def reset(self) -> None:
        self.broker.cut()
        self.backend.cut()

    def silence(self) -> None:
        self.broker.silence()
        self.backend.silence()

    def end_silence(self) -> None:
        """The proxies have dropped data, so the connections that they had cannot go on."""
        self.broker.restore()
        self.backend.restore()
        self.reset()


class Deployment(ABC):
    """A broker and a result backend, which end when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._links: list[Link] = []

    @property
    @abstractmethod
    def urls(self) -> tuple[str, str]:
        """Where the broker and the result backend are now."""

    @abstractmethod
    def stop(self, kill: bool) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def set_full(self, is_full: bool) -> None: ...

    @abstractmethod
    def held_tasks(self) -> set[str]:
        """The ids in the task queue, or claimed from it. Call it once the workers are dead."""

    @abstractmethod
    def logs(self) -> list[str]:
        """What each node of the broker has printed."""

    @abstractmethod
    def _replace_leader(self) -> None: ...

    def fail_over(self) -> None:
        """The address moves to the new leader, as behind a load balancer or a DNS name."""
        self._replace_leader()
        broker, backend = self.urls
        for link in self._links:
            link.broker.redirect(broker)
            link.backend.redirect(backend)

    def link(self) -> Link:
        self._links.append(Link(*(self._stack.enter_context(closing(Proxy(u))) for u in self.urls)))
        return self._links[-1]

    def read_results(self, tasks: list[str]) -> dict[str, Result]:
        results: dict[str, Result] = {}
        decoder = msgspec.json.Decoder(Result)
        with _client(self.urls[1]) as client:
            for start in range(0, len(tasks), _KEYS_AT_ONCE):
                some = tasks[start : start + _KEYS_AT_ONCE]
                stored = client.mget([f"celery-task-meta-{task}" for task in some])
                results |= {t: decoder.decode(r) for t, r in zip(some, stored, strict=True) if r}
        return results

    def _start_redis(self) -> servers.Server:
        return self._stack.enter_context(servers.start("redis", "local", persistent=True))


class Redis(Deployment):
    """One Redis for both tasks and results, with a replica if it is to fail over."""

    def __init__(self, stack: ExitStack, replicated: bool) -> None:
        super().__init__(stack)
        self._nodes = [self._start_redis() for _ in range(2 if replicated else 1)]
        self._primary, self._replica = self._nodes[0], self._nodes[-1]
        if replicated:
            with _client(self._primary.url) as primary, _client(self._replica.url) as replica:
                primary.config_set("repl-diskless-sync-delay", 0)
                replica.replicaof("127.0.0.1", self._primary.port)
                wait_until(lambda: _can_take_over(replica), _TIMEOUT)

    @property
    def urls(self) -> tuple[str, str]:
        return self._primary.url, self._primary.url

    def stop(self, kill: bool) -> None:
        self._primary.stop(kill)

    def resume(self) -> None:
        self._primary.resume()

    def set_full(self, is_full: bool) -> None:
        with _client(self._primary.url) as client:
            client.config_set("maxmemory", 1 if is_full else 0)

    def held_tasks(self) -> set[str]:
        with _client(self._primary.url) as client:
            envelopes = [json.loads(raw) for raw in client.lrange(QUEUE, 0, -1)]
            envelopes += [json.loads(raw)[0] for raw in client.hvals("unacked")]
        return {envelope["headers"]["id"] for envelope in envelopes}

    def logs(self) -> list[str]:
        return [node.output() for node in self._nodes]

    def _replace_leader(self) -> None:
        with _client(self._primary.url) as old, _client(self._replica.url) as new:
            wait_until(lambda: _can_take_over(new), _TIMEOUT)
            wait_until(lambda: old.info("replication")["slave0"]["state"] == "online", _TIMEOUT)
            # FAILOVER holds writes back until the replica has them all, so Redis loses none.
            old.execute_command("FAILOVER")
            wait_until(lambda: new.info("replication")["role"] == "master", _TIMEOUT)
        self._primary, self._replica = self._replica, self._primary


class RabbitMQ(Deployment):
    """One node, or three if it is to fail over. Results are in a Redis that stays up."""

    def __init__(self, stack: ExitStack, replicated: bool) -> None:
        super().__init__(stack)
        self._backend = self._start_redis()
        self._cluster: Any = RabbitCluster(stack, size=3 if replicated else 1)
        # Clients use the first, which therefore leads every queue.
        self._live = list(range(len(self._cluster.nodes)))

    @property
    def urls(self) -> tuple[str, str]:
        return self._cluster.url.split(";")[self._live[0]], self._backend.url

    def stop(self, kill: bool) -> None:
        for number in self._live:
            self._cluster.nodes[number].stop(kill)

    def resume(self) -> None:
        for number in self._live:
            self._cluster.nodes[number].start()
        self._cluster.wait_for(self._live)

    def set_full(self, is_full: bool) -> None:
        node = self._live[0]
        logged = "alarm set" if is_full else "alarm cleared"
        self._cluster.control(node, "set_vm_memory_high_watermark", "0.00001" if is_full else "0.6")
        wait_until(lambda: f"memory resource limit {logged}" in self._cluster.nodes[node].output())

    def held_tasks(self) -> set[str]:
        with Connection(self.urls[0]) as connection:
            channel = connection.channel()
            # RabbitMQ takes back a consumer's messages when it sees that the consumer has gone.
            # A quorum queue goes on counting the consumers of a lost node, so the wait has an end.
            with suppress(AssertionError):
                wait_until(lambda: not channel.queue_declare(QUEUE, passive=True).consumer_count, 5)
            return {each.headers["id"] for each in iter(lambda: channel.basic_get(QUEUE), None)}

    def logs(self) -> list[str]:
        return [node.output() for node in self._cluster.nodes]

    def _replace_leader(self) -> None:
        self._cluster.nodes[self._live.pop(0)].stop(kill=True)


def _client(url: str) -> Any:
    return redis.Redis.from_url(url, socket_timeout=_TIMEOUT)


def _can_take_over(replica: Any) -> bool:
    """After a full sync, a replica's data is durable only once it has rewritten its log."""
    info = replica.info()
    is_rewriting = info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]
    return info["master_link_status"] == "up" and not is_rewriting
