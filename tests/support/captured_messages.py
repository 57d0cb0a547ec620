"""Messages that keep every rule, for a test to change in one way."""

import base64
import json

BODY = [[2, "é"], {}, {}]


def envelope(body=BODY, *, data=None, headers=(), properties=(), **top):
    data = json.dumps(body).encode() if data is None else data
    return {
        "body": base64.b64encode(data).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"task": "proj.add", "id": "a", "root_id": "a", "retries": 0, **dict(headers)},
        "properties": {
            "correlation_id": "a",
            "delivery_tag": "tag",
            "body_encoding": "base64",
            "delivery_info": {"exchange": "", "routing_key": "celery"},
            **dict(properties),
        },
        **top,
    }


def routed(body, exchange, key="", **headers):
    route = {"delivery_info": {"exchange": exchange, "routing_key": key}}
    return envelope(body, properties=route) | {"headers": headers}


def result(**fields):
    usual = {"status": "SUCCESS", "result": 5, "task_id": "a"}
    return usual | {"traceback": None, "children": [], "date_done": None} | fields


def event(type="task-started", **fields):
    return {"type": type, "hostname": "w@h", "timestamp": 1.5, "clock": 1, "uuid": "a"} | fields


def request(method="ping", **fields):
    reply_to = {"exchange": "reply.celery.pidbox", "routing_key": "me"}
    return {"method": method, "arguments": {}, "ticket": "t", "reply_to": reply_to} | fields
