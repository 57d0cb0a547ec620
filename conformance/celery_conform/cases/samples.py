"""Values and topologies that the cases of several roles use."""

import json

PLAIN_VALUES = {
    "text": ["", "naïve", "日本語", "🦀", 'a "quote", a \\ and a\nnew line', "nul\0", "007"],
    "constants": [True, False, None],
    "integers": [0, -1, 2**31, 2**53 - 1, -(2**53 - 1)],
    "floats": [0.1, -2.5, 1.5e-300, 0.30000000000000004],
    "nested": [[], {}, [[1, [2]], {"a": {"b": [None]}, "": 1, "ключ": 2}]],
}
# Longer than an AMQP frame. In base64 it has `+` and `/`, which the alphabet for URLs lacks.
LARGE_TEXT = "~~~???é" * 2**15
# A library can take each of these for no value, or decode it a second time.
MISLEADING_VALUES = [0, "", [], {}, "[1]", "null"]
ERROR_LINES = ["it broke: naïve 日本語", "and this is why"]
BIG_INTEGERS = [2**53 + 1, -(2**63) - 1, 2**70 + 1]


def typed(type, value):
    return {"__type__": type, "__value__": value}


# Each is the value in the adapter contract's notation, and then its form on the wire.
TYPED_VALUES = {
    "datetime": (
        {"$datetime": "2026-01-02T03:04:05.678901+05:30"},
        typed("datetime", "2026-01-02T03:04:05.678901+05:30"),
    ),
    "date": ({"$date": "2026-01-02"}, typed("date", "2026-01-02")),
    "time": ({"$time": "03:04:05"}, typed("time", "03:04:05")),
    "decimal": ({"$decimal": "1.10"}, typed("decimal", "1.10")),
    "uuid": (
        {"$uuid": "12345678-9abc-4def-8123-456789abcdef"},
        typed("uuid", {"hex": "123456789abc4def8123456789abcdef"}),
    ),
    "bytes": ({"$bytes": "74c3a97874"}, typed("bytes", "téxt")),
    "base64": ({"$bytes": "ff00"}, typed("base64", "/wA=")),
}
# Any bytes may be written as base64, so a writer is never held to the form `bytes`.
WRITTEN_FORMS = {name: (value, [form]) for name, (value, form) in TYPED_VALUES.items()}
WRITTEN_FORMS["bytes"][1].append(typed("base64", "dMOpeHQ="))

SIGNATURE = {
    "task": "conform.elsewhere",
    "args": [1],
    "kwargs": {},
    "options": {"queue": "elsewhere"},
    "subtask_type": None,
    "immutable": False,
}

PRIORITY_QUEUE = [{"name": "celery", "max_priority": 9}]
QUORUM_QUEUE = [{"name": "celery", "type": "quorum"}]
ROUTED_QUEUES = [
    {"name": "celery"},
    {"name": "reports", "exchange": "office", "routing_key": "report"},
    {"name": "stocks", "exchange": "market", "exchange_type": "topic", "routing_key": "stock.*.eu"},
]
# The backend's prefix as configured, and as it stands in a key.
RESULT_PREFIXES = {"bare": ("app1", "app1_"), "with-separator": ("app1:", "app1:")}


def exactly(value: object) -> str:
    """For comparing values without Python's `True == 1`."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def wrong_key_types(keys):
    """Those of the Redis keys that the spec names and that hold another type than it gives."""
    claims = {"unacked": "hash", "unacked_index": "zset", "unacked_mutex": "string"}

    def wanted(key):
        if key.startswith("_kombu.binding."):
            return "set"
        return "list" if key.partition("\x06\x16")[0] == "celery" else claims.get(key)

    return {key: type for key, type in keys.items() if wanted(key) not in (None, type)}
