"""What follows a Celery app's task reaches the broker as Celery's own worker would put it there."""

import base64
import json

import pika
import redis

from tests.support.celery_apps import get, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

SOURCE = """
import datetime
from celery import signals
from kombu import Exchange, Queue

app.conf.task_queues = [
    Queue("celery"),
    Queue("topical", Exchange("jobs", "topic"), "jobs.#", max_priority=5),
]

@signals.before_task_publish.connect
def stamp(headers, **_):
    headers.update(origin="anyone", tenant={"since": datetime.datetime(2020, 1, 2)})
"""
OPTIONS = [
    {},
    {"priority": 4, "delivery_mode": 1, "compression": "zlib", "serializer": "msgpack"},
    {"queue": "topical", "routing_key": "jobs.now", "headers": {"a": [1, None]}},
    {"expiration": 3600.0, "message_id": "m", "app_id": "shop", "custom": "kept on Redis"},
]
PREFIX = "shop:"


def take_all(url):
    """The messages of both queues, less what differs between any two."""
    messages = []
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            for key in sorted(client.keys(f"{PREFIX}later*") + client.keys(f"{PREFIX}topical*")):
                while raw := client.rpop(key):
                    message = json.loads(raw)
                    del message["properties"]["delivery_tag"]
                    messages.append((key, base64.b64decode(message.pop("body")), message))
        return messages
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        for queue in ("later", "topical"):
            while (got := channel.basic_get(queue, auto_ack=True))[0]:
                messages.append((got[0].exchange, got[0].routing_key, vars(got[1]), got[2]))
    return messages


def test_callbacks_are_celerys_own_on_the_wire(broker_url, project, journal):
    prefix = {"global_keyprefix": PREFIX} if broker_url.startswith("redis") else {}
    app = project.app(broker_url, None, SOURCE, CELERY, broker_transport_options=prefix)
    sent = {}
    for library in (CELERY, OURS):
        worker = project.start(library, "-A", app.main, "worker", "-c", "1", "-Q", "celery")
        for number, options in enumerate(OPTIONS):
            fixed = {"queue": "later", "task_id": f"callback-{number}", "reply_to": "nobody"}
            callback = app.tasks["echo"].s().set(**fixed | options)
            app.tasks["echo"].apply_async([1], task_id=f"task-{number}", link=callback)
        app.tasks["record"].delay(library)
        journal.wait_for(library)
        assert worker.stop() == 0
        sent[library] = wait_until(lambda: take_all(broker_url))
    assert len(sent[CELERY]) == len(OPTIONS)
    assert sent[OURS] == sent[CELERY]


def test_a_slow_store_of_retry_does_not_replace_the_retrys_success(redis_url, project, journal):
    source = """
import time
from celery.backends.redis import RedisBackend

class Slow(RedisBackend):
    def mark_as_retry(self, *args, **kwargs):
        time.sleep(0.5)
        super().mark_as_retry(*args, **kwargs)
        journal.record("stored")

app.backend_cls = f"{__name__}:Slow+%s"
"""
    app = project.app(redis_url, redis_url, only_in_worker(source % redis_url), CELERY)
    start_worker(project, OURS, app, "-c", "2")
    result = app.send_task("retry_once")
    journal.wait_for("stored")
    assert get(result) == 1
    assert app.backend.get_task_meta(result.id, cache=False)["status"] == "SUCCESS"
