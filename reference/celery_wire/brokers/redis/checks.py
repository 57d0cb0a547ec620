"""What a worker asks of Redis as it starts: whether it may do its work, and what can be evicted."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection, ReplyError
from celery_wire.brokers.redis.replies import Kind, cause_of, kind_of

logger = logging.getLogger(__name__)

# The commands without which a worker could lose a task or never run it, with stand-ins for their
# arguments. `key` stands for one of its keys.
NEEDED_COMMANDS = (
    "EVAL - 0",
    "EVALSHA - 0",
    "TIME",
    *(f"{name} key" for name in ("DEL", "EXISTS", "INCR", "MGET", "RPOP", "SMEMBERS", "SUNION")),
    *(f"{name} key 0" for name in ("EXPIRE", "LINDEX", "LPUSH", "RPUSH", "SET")),
    *(f"{name} key 0" for name in ("HDEL", "HEXISTS", "HGET", "HMGET", "HSTRLEN")),
    *(f"{name} key 0" for name in ("SADD", "SISMEMBER", "SMISMEMBER", "SREM")),
    *(f"{name} key 0" for name in ("ZREM", "ZSCORE")),
    *(f"{name} key 0 0" for name in ("HSET", "HSETNX", "ZADD", "ZRANGE", "ZRANGEBYSCORE")),
    "XADD key * 0 0",
    "ZINTER 1 key",
)


async def check_commands(endpoint: Endpoint, key: str) -> None:
    """A script that is refused a command half way is not undone, so this is asked beforehand."""
    commands = (
        [key if word == "key" else word for word in each.split()] for each in NEEDED_COMMANDS
    )
    await _check(endpoint, {f"the command {words[0]} on {key!r}": words for words in commands})


async def check_keys(endpoint: Endpoint, keys: Iterable[str]) -> None:
    """Redis's own refusal does not say which key it means."""
    await _check(endpoint, {f"the key {key!r}": ["EVAL", "-", "1", key] for key in keys})


async def check_channel(endpoint: Endpoint, command: str, channel: str, *values: str) -> None:
    await _check(endpoint, {f"{command} on {channel!r}": [command, channel, *values]})


async def can_check(endpoint: Endpoint) -> bool:
    """Without MULTI, the other checks pass whatever the user may do."""
    connection = await endpoint.connect()
    try:
        await connection.send("MULTI")
    except ReplyError:
        return False
    finally:
        connection.fail("the connection was closed")
    return True


async def _check(endpoint: Endpoint, commands: dict[str, list[str]]) -> None:
    """Redis checks each command as it joins a transaction, which is then never run."""
    connection = await endpoint.connect()
    try:
        with suppress(ReplyError):  # Without MULTI, the first use has to show what is missing.
            await connection.send("MULTI")
            sent = {needed: connection.send(*words) for needed, words in commands.items()}
            for needed, reply in sent.items():
                try:
                    await reply
                except ReplyError as error:
                    if kind_of(error) in (Kind.KEY_DENIED, Kind.MISCONFIGURED):
                        named = ReplyError(f"a worker needs {needed}: {cause_of(error)}")
                        raise endpoint.errors.translate(named, is_send=False) from None
    finally:
        connection.fail("the connection was closed")


async def warn_of_eviction(connection: RedisConnection, location: str, has_tasks: bool) -> None:
    """It uses INFO, since managed services deny CONFIG."""
    try:
        lines = (await connection.send("INFO", "memory")).decode(errors="replace").split()
    except ReplyError as error:
        return logger.info("Redis does not say whether it evicts keys: %s", cause_of(error))
    memory = dict(line.split(":", 1) for line in lines if ":" in line)
    if risk := eviction_risk(memory, has_tasks):
        logger.warning("Redis at %s %s", location, risk)
    return None


def eviction_risk(info: dict[str, str], has_tasks: bool) -> str | None:
    """What INFO's fields mean, as a sentence without its subject. None if nothing is evicted."""
    policy = info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction" or info.get("maxmemory") == "0":
        return None
    # A volatile policy evicts only keys that expire, and no queue or claim does.
    if has_tasks and not policy.startswith("volatile"):
        at_risk = "whole queues of tasks"
    else:
        at_risk = "results, and the counts that chords wait for, if it holds any"
    return f"has maxmemory-policy {policy}. When it is full it can evict {at_risk}. Use noeviction"
