"""The guide's Python examples, run with Celery, send what the guide says."""

import base64
import json

import redis
from celery import Celery, chain

from tests.support.spec_pages import SPEC, blocks

EXAMPLES = [block.text for block in blocks(SPEC / "15-mixed-fleets.md") if block.info == "python"]


def test_tasks_and_steps_name_their_queues(redis_url):
    with Celery(broker=redis_url, set_as_current=False) as app, redis.from_url(redis_url) as client:
        for example in EXAMPLES:
            exec(example, {"app": app, "chain": chain})
        first_step, task = (json.loads(raw) for raw in client.lrange("images", 0, -1))
    assert task["headers"]["task"] == first_step["headers"]["task"] == "images.resize"
    _, _, embed = json.loads(base64.b64decode(first_step["body"]))
    assert [(step["task"], step["options"]["queue"]) for step in reversed(embed["chain"])] == [
        ("billing.charge", "celery"),
        ("images.publish", "images"),
    ]
