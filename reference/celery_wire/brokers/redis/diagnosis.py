"""Checking a Redis server. No command that writes is ever run."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress

import redis

from celery_wire.brokers.findings import Finding
from celery_wire.brokers.redis import checks
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.broadcasts import fanout_patterns, without_fanout
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.leases import Leases
from celery_wire.brokers.redis.pipelined import Endpoint
from celery_wire.errors import BrokerMisconfigured, BrokerUnavailable, CeleryWireError
from celery_wire.protocol.control.requests import control_exchange, reply_exchange
from celery_wire.protocol.routing import Queue, cut_off_queue
from celery_wire.settings import Settings


def diagnose_server(
    subject: str, url: str, timeout: float, has_tasks: bool = False
) -> list[Finding]:
    server = Server(subject, url, timeout, BrokerUnavailable)
    try:
        with server.reachable():
            server.client.ping()
            reachable = Finding(subject, "ok", f"{server.location} is reachable")
            try:
                info = {name: str(value) for name, value in server.client.info().items()}
            except redis.ResponseError:
                unknown = "Redis refuses INFO, so its eviction and persistence are unknown"
                return [reachable, Finding(subject, "warning", unknown)]
            if info.get("role") == "slave":
                return [Finding(subject, "error", f"{server.location} is a replica, so read-only")]
            if info.get("cluster_enabled") == "1":
                return [Finding(subject, "error", "Redis Cluster is not supported")]
            eviction = _eviction(f"{subject} eviction", info, has_tasks)
            return [reachable, eviction, _persistence(f"{subject} persistence", info, server)]
    except BrokerUnavailable as error:
        return [Finding(subject, "error", str(error))]
    finally:
        server.close()


def diagnose_broker(
    subject: str, url: str, settings: Settings, queues: Sequence[Queue], reads: bool, writes: bool
) -> list[Finding]:
    findings = diagnose_server(subject, url, settings.broker_timeout, has_tasks=True)
    if findings[0].level == "error":
        return findings
    endpoint = Endpoint(subject, url, settings.broker_timeout, BrokerUnavailable)
    permissions = _Permissions(f"{subject} permissions", endpoint, settings)
    try:
        return findings + asyncio.run(permissions.check(queues, reads, writes))
    except CeleryWireError as error:
        return [*findings, Finding(subject, "error", str(error))]


class _Permissions:
    """Asks what a starting worker asks, and reports each refusal instead of raising it."""

    def __init__(self, subject: str, endpoint: Endpoint, settings: Settings) -> None:
        self._subject = subject
        self._endpoint = endpoint
        self._settings = settings
        self._keys = Keys(settings)
        self._findings: list[Finding] = []

    async def check(self, queues: Sequence[Queue], reads: bool, writes: bool) -> list[Finding]:
        endpoint, keys = self._endpoint, self._keys
        if not await checks.can_check(endpoint):
            return [Finding(self._subject, "warning", "Redis refuses MULTI, so they are unknown")]
        if reads:
            own = *Leases(keys, "check").keys, keys.queues, keys.revoked, keys.attempts("check")
            await self._need(checks.check_commands(endpoint, keys.unacked))
            await self._need(checks.check_keys(endpoint, own))
        for queue in queues:
            await self._check_queue(queue, reads)
        await self._check_control(reads, writes)
        return self._findings or [
            Finding(self._subject, "ok", "the user has all that a worker needs")
        ]

    async def _check_queue(self, queue: Queue, reads: bool) -> None:
        endpoint, keys = self._endpoint, self._keys
        names = [key for _, key, _ in Bindings(keys).commands(without_fanout(queue))]
        if reads:
            names += [*keys.of_queue(queue.name), *keys.of_queue(cut_off_queue(queue.name).name)]
            for pattern in fanout_patterns(keys, endpoint.database, queue):
                await self._need(checks.check_channel(endpoint, "PSUBSCRIBE", pattern))
        if await self._need(checks.check_keys(endpoint, [*keys.lists(queue.name), *names])):
            await self._check_types(queue)

    async def _check_types(self, queue: Queue) -> None:
        connection = await self._endpoint.connect()
        with suppress(BrokerMisconfigured):  # A worker does not need TYPE.
            for key in self._keys.lists(queue.name):
                if (kind := (await connection.execute("TYPE", key)).decode()) not in (
                    "list",
                    "none",
                ):
                    text = f"the key {key!r} holds a {kind}, where a worker needs a list"
                    self._findings.append(Finding(f"queue {queue.name}", "error", text))
        connection.fail("the connection was closed")

    async def _check_control(self, reads: bool, writes: bool) -> None:
        endpoint, keys, settings = self._endpoint, self._keys, self._settings
        if reads:
            requests = control_exchange(settings.control_exchange).name
            pattern = keys.channel_pattern(endpoint.database, requests)
            check = checks.check_channel(endpoint, "PSUBSCRIBE", pattern)
            await self._want(check, "control commands go unheard")
        if writes:
            replies = reply_exchange(settings.control_exchange).name
            names = keys.bindings(replies), keys.list(f"check.{replies}", 0)
            await self._want(checks.check_keys(endpoint, names), "control commands get no answer")
            events = keys.channel(endpoint.database, settings.event_exchange, "worker.heartbeat")
            await self._want(
                checks.check_channel(endpoint, "PUBLISH", events, ""), "no event is sent"
            )

    async def _need(self, check: Awaitable[None]) -> bool:
        try:
            await check
        except BrokerMisconfigured as error:
            self._findings.append(Finding(self._subject, "error", str(error)))
            return False
        return True

    async def _want(self, check: Awaitable[None], effect: str) -> None:
        try:
            await check
        except BrokerMisconfigured as error:
            self._findings.append(Finding(self._subject, "warning", f"{effect}: {error}"))


def _eviction(subject: str, info: dict[str, str], has_tasks: bool) -> Finding:
    if risk := checks.eviction_risk(info, has_tasks):
        return Finding(subject, "warning", f"Redis {risk}")
    return Finding(subject, "ok", "Redis evicts no keys")


def _persistence(subject: str, info: dict[str, str], server: Server) -> Finding:
    if info.get("aof_enabled") == "1":
        return Finding(subject, "ok", "Redis keeps an append-only file")
    lost = "all that came after its last snapshot"
    with suppress(redis.ResponseError):  # Managed services deny CONFIG.
        if not server.client.config_get("save").get("save"):
            lost = "everything"
    return Finding(subject, "warning", f"a crash of Redis loses {lost}. Set appendonly yes")
