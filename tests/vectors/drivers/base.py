"""The kinds of vector, in terms of the few things that each implementation does in its own way.

What an implementation writes is read back from a real Redis, with no help from it.
"""

import base64
import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import redis

from tests.support.waiting import TIMEOUT
from tests.vectors.notation import as_bytes

SEP = "\x06\x16"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Crash(Exception):
    """An error that a worker's consumer does not catch, so that the worker stops."""


class Driver:
    """One run of one vector. The method named after its kind gives the output."""

    def __init__(self, server_url, given):
        self.url = f"{server_url}/{given.get('database', 0)}"
        self.given = given
        self.now = datetime.fromisoformat(given["now"]) if "now" in given else None
        self.stack = ExitStack()
        self.redis = self.stack.enter_context(redis.from_url(self.url))
        self.redis.flushall()
        self.app = self.make_app(given.get("key_prefix", ""), given.get("result_key_prefix", ""))

    @classmethod
    def output(cls, server_url, kind, given):
        driver = cls(server_url, given)
        with driver.stack:
            try:
                return getattr(driver, kind.replace("-", "_"))()
            except Crash:
                return {"crashed": True}

    def read_task(self):
        return {"task": self._task_of(wrap(self.given["message"]))}

    def read_envelope(self):
        return {"task": self._task_of(self.given["envelope"])}

    def read_time(self):
        task = self._task_of(wrap(plain_message("[[], {}, null]", eta=self.given["text"])))
        moment = task and datetime.fromisoformat(task["eta"])
        return {"unix_milliseconds": task and (moment - EPOCH) // timedelta(milliseconds=1)}

    def read_value(self):
        task = self._task_of(wrap(plain_message(f"[[{self.given['text']}], {{}}, null]")))
        return {"value": task["args"][0]}

    def write_value(self):
        self.app.send_task("proj.add", [self.given["value"]])
        [sent] = self._sent()
        return {"text": json.dumps(json.loads(sent["message"]["body"])[0][0])}

    def write_task(self):
        self._send_call()
        [sent] = self._sent()
        return sent

    def write_envelope(self):
        self._send_call()
        [(key, envelope)] = self._pushed()
        return {"list": key, "envelope": envelope}

    def priority_list(self):
        self.app.send_task("proj.add", queue=self.given["queue"], priority=self.given["priority"])
        [(key, _)] = self._pushed()
        return {"list": key}

    def topic(self):
        self.send_to_topic("market", self.given["queue"], self.given["binding_key"])
        [member] = self.redis.smembers("_kombu.binding.market")
        return {"binding": member.decode(), "matches": bool(self.redis.exists(self.given["queue"]))}

    def retry(self):
        def ask_for_retry(task, *args, **kwargs):
            raise task.retry(exc=ValueError("no route to host"), **self.given["retry"])

        return self._effects_of(ask_for_retry)

    def next_step(self):
        return self._effects_of(self._end)

    def join_chord(self):
        key = f"celery-taskset-meta-{self.given['message']['headers']['group']}"
        if self.given["size"] is not None:
            self.redis.set(f"{key}.s", self.given["size"])
        for score, part in self.given["parts"].items():
            self.redis.zadd(f"{key}.j", {part: score})
        effects = self._effects_of(self._end)
        left = self.redis.zrange(f"{key}.j", 0, -1, withscores=True)
        return effects | {"parts": {f"{score:g}": part for part, score in left}}

    def write_result(self):
        self.run(wrap(self.given["message"]), self._end)
        [key] = self.redis.keys("*celery-task-meta-*")
        return {"key": key.decode(), "record": self.redis.get(key)}

    def read_result(self):
        self.redis.set(self.given["key"], self.given["record"])
        result = self.app.AsyncResult(self.given["id"])
        if not result.ready():
            return {"outcome": None}
        if result.successful():
            return {"outcome": {"value": result.result}}
        # The reference has one class for every type that it does not know.
        name = getattr(result.result, "exc_type", type(result.result).__name__)
        return {"outcome": {"exception": {"type": name, "values": result.result.args}}}

    def write_control_request(self):
        call = self.given["request"]
        return self._published(lambda: self.app.control.broadcast(**call, timeout=0.01))

    def write_control_reply(self):
        for key, members in self.given["sets"].items():
            self.redis.sadd(key, *members)
        self.answer(self.given["envelope"], self.given["node_name"], self.given["value"])
        return {"replies": [{"list": key, "envelope": raw} for key, raw in self._pushed()]}

    def write_event(self):
        return self._published(
            lambda: self.send_events(self.given["hostname"], self.given["events"])
        )

    def read_events(self):
        return {"events": self.events_in(self.given["envelope"])}

    def _task_of(self, envelope):
        """What the function was given, with what the worker read. None if it was not called."""
        calls = []

        def record(task, *args, **kwargs):
            calls.append((args, kwargs))

        fields = self.run(envelope, record)
        if not calls:
            return None
        [(args, kwargs)] = calls
        times = {name: fields[name] and fields[name].isoformat() for name in ("eta", "expires")}
        return fields | times | {"args": args, "kwargs": kwargs}

    def _end(self, task, *args, **kwargs):
        if "exception" in self.given["outcome"]:
            raise ValueError(*self.given["outcome"]["exception"]["values"])
        return self.given["outcome"]["value"]

    def _effects_of(self, function):
        self.run(wrap(self.given["message"], self.given["queue"]), function)
        records = (json.loads(self.redis.get(key)) for key in self.redis.keys("celery-task-meta-*"))
        return {"sent": self._sent(), "states": {r["task_id"]: r["status"] for r in records}}

    def _send_call(self):
        call = self.given["call"]
        self.app.send_task(call["task"], call.get("args"), call.get("kwargs"), **call["options"])

    def _pushed(self):
        keys = self.redis.scan_iter(_type="list")
        return [(key.decode(), raw) for key in keys for raw in self.redis.lrange(key, 0, -1)]

    def _sent(self):
        sent = [{"queue": key.split(SEP)[0], "message": unwrap(raw)} for key, raw in self._pushed()]
        return sorted(sent, key=lambda each: each["message"]["headers"].get("task", ""))

    def _published(self, publish):
        with closing(self.redis.pubsub()) as listener:
            listener.psubscribe("*")
            assert listener.get_message(timeout=TIMEOUT)["type"] == "psubscribe"
            publish()
            heard = listener.get_message(timeout=TIMEOUT)
        return {"channel": heard["channel"].decode(), "envelope": heard["data"]}


def plain_message(body, **headers):
    return {
        "properties": {"content_type": "application/json", "content_encoding": "utf-8"},
        "headers": {"task": "proj.add", "id": "task-1", **headers},
        "body": body,
    }


def wrap(message, queue="celery"):
    properties = dict(message["properties"])
    content = {
        name.replace("_", "-"): properties.pop(name)
        for name in ("content_type", "content_encoding")
        if name in properties
    }
    properties |= {
        "body_encoding": "base64",
        "delivery_tag": "first-delivery",
        "delivery_info": {"exchange": "", "routing_key": queue},
    }
    body = base64.b64encode(as_bytes(message["body"])).decode()
    return json.dumps(
        {"body": body, **content, "headers": message["headers"], "properties": properties}
    )


def unwrap(raw):
    envelope = json.loads(raw)
    content = {
        "content_type": envelope["content-type"],
        "content_encoding": envelope["content-encoding"],
    }
    return {
        "properties": envelope["properties"] | content,
        "headers": envelope["headers"],
        "body": base64.b64decode(envelope["body"]),
    }
