"""A tiny Redis producer and worker, run as `toy_adapter.py FAULT ROLE`, with at most one fault."""

import base64
import http.client
import json
import os
import sys
import time
import uuid
from urllib.parse import urlsplit

import redis

FAULT, ROLE = sys.argv[1:]
SETTINGS = json.loads(os.environ["CELERY_CONFORM"])
BROKER = redis.Redis.from_url(SETTINGS["broker_url"])


def reply(**fields):
    print("@conform", json.dumps(fields), flush=True)


def send(op, task, options, args=(), kwargs=None):
    id = str(uuid.uuid4())
    limits = [options.get("time_limit"), options.get("soft_time_limit")]
    headers = {"task": task, "id": id, "timelimit": limits[::-1] if FAULT == "swaps" else limits}
    body = [args, kwargs if FAULT == "null-kwargs" else kwargs or {}, None]
    properties = {
        "delivery_tag": "1" if FAULT == "one-tag" else str(uuid.uuid4()),
        "delivery_info": {"exchange": "", "routing_key": SETTINGS["queue"]},
        "body_encoding": "base64",
    }
    envelope = {
        "body": base64.b64encode(json.dumps(body).encode()).decode(),
        "content-type": "application/json",
        "headers": headers,
        "properties": properties,
    }
    BROKER.lpush(SETTINGS["queue"], json.dumps(envelope))
    reply(id=id)


def run(envelope):
    if envelope["headers"]["task"] not in SETTINGS["tasks"]:
        if FAULT == "dies-of-unknown":
            sys.exit("no such task")
        return
    (token, *args), kwargs, _ = json.loads(base64.b64decode(envelope["body"]))
    report = {"token": token, "args": args, "kwargs": kwargs}
    for _ in range(2 if FAULT == "runs-twice" else 1):
        probe = http.client.HTTPConnection(urlsplit(SETTINGS["probe_url"]).netloc)
        probe.request("POST", "/", json.dumps(report))
        probe.getresponse().read()


if FAULT == "exits":
    sys.exit("cannot find \x1b[31mthe library")
if FAULT == "hangs":
    time.sleep(600)
reply(ready=True)
if ROLE == "producer":
    for line in sys.stdin:
        send(**json.loads(line))
while ROLE == "worker":
    pop = BROKER.blpop if FAULT == "newest-first" else BROKER.brpop
    if popped := pop(SETTINGS["queue"], timeout=1):
        run(json.loads(popped[1]))
