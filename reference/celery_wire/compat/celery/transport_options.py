"""What becomes of each of `broker_transport_options` under our worker.

Whatever the table says, each applies to the connections of the app's own kombu.
"""

from celery_wire.compat.celery.support import WORKS, Support, differs, no_effect, refused

_RESTORES = no_effect("a worker restores claims in one atomic step, and looks for them every 2 s")
_PINGS = no_effect("a worker pings its connections, and replaces one that is silent")
_RETRIES = no_effect("it is for the app's own sends, while a worker retries until it succeeds")
_CALLBACK = differs("it is not called for the worker's own connections")
_FRAMES = differs("the worker's own connections read and write frames themselves")
_SASL = refused("name a login method in broker_login_method")

# kombu's Connection reads these, for any transport.
_COMMON: dict[str, Support] = dict.fromkeys(
    (
        "max_retries",
        "interval_start",
        "interval_step",
        "interval_max",
        "connect_retries_timeout",
        "errback",
        "callback",
    ),
    _RETRIES,
)

_REDIS: dict[str, Support] = {
    **_COMMON,
    **dict.fromkeys(
        (
            "sep",
            "priority_steps",
            "queue_order_strategy",
            "unacked_key",
            "unacked_index_key",
            "visibility_timeout",
            "global_keyprefix",
            "fanout_prefix",
            "fanout_patterns",
            "client_name",
            "socket_timeout",
            "socket_connect_timeout",
        ),
        WORKS,
    ),
    "unacked_mutex_key": _RESTORES,
    "unacked_mutex_expire": _RESTORES,
    "unacked_restore_limit": _RESTORES,
    "unacked_restore_interval": _RESTORES,
    "unacked_restore_throttle": _RESTORES,
    "socket_keepalive": _PINGS,
    "socket_keepalive_options": _PINGS,
    "health_check_interval": _PINGS,
    "retry_on_timeout": _RETRIES,
    "max_connections": no_effect("a worker has a fixed number of connections, and no pool"),
    "polling_interval": no_effect("Redis tells a worker when a queue changes"),
    "body_encoding": no_effect("each message names the encoding of its own body"),
    "reauth_check_interval": no_effect("it is for a credential provider, which is refused"),
    "ack_emulation": differs("a worker always keeps its claims in Redis"),
    "deadletter_queue": differs("it does not get what follows a task and reaches no queue"),
}

_SENTINEL: dict[str, Support] = {
    **_REDIS,
    "master_name": WORKS,
    "min_other_sentinels": WORKS,
    "sentinel_kwargs": WORKS,
    "sentinel_fanout_compat": differs("peers with a kombu before 5.4 do not reach this worker"),
}

# The arguments of py-amqp's Connection.
_AMQP: dict[str, Support] = {
    **_COMMON,
    **dict.fromkeys(
        (
            "userid",
            "password",
            "virtual_host",
            "ssl",
            "heartbeat",
            "login_method",
            "connect_timeout",
            "read_timeout",
            "write_timeout",
            "confirm_publish",
        ),
        WORKS,
    ),
    "host": refused("give the host in the broker's URL"),
    "authentication": _SASL,
    "login_response": _SASL,
    "locale": no_effect("RabbitMQ has only en_US"),
    "channel_max": no_effect("a worker keeps to RabbitMQ's own limit"),
    "frame_max": no_effect("a worker keeps to RabbitMQ's own limit"),
    "socket_settings": _PINGS,
    "client_properties": differs("the worker's own connections do not show them"),
    "on_open": _CALLBACK,
    "on_blocked": _CALLBACK,
    "on_unblocked": _CALLBACK,
    "on_tune_ok": _CALLBACK,
    "frame_handler": _FRAMES,
    "frame_writer": _FRAMES,
}

TRANSPORT_OPTIONS = {"redis": _REDIS, "sentinel": _SENTINEL, "amqp": _AMQP}

_DEFAULTS = {"ack_emulation": True}


def support_of(transport: str, option: str, value: object) -> Support:
    if option in (table := TRANSPORT_OPTIONS[transport]):
        is_default = bool(value) == _DEFAULTS.get(option, False)
        return WORKS if is_default else table[option]
    if any(option in table for table in TRANSPORT_OPTIONS.values()):
        return no_effect("it is for another transport, so kombu ignores it too")
    return differs("we know no such option, and the worker's own connections ignore it")
