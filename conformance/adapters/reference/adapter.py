"""The reference, driven through its public API. docs/conformance.md has the contract.

A word before the role names the worker's pool, or is `async` for `async def` tasks.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import celery_wire
from celery_wire import App, Exchange, Queue, RemoteError, SoftTimeLimitExceeded

sys.path.append(str(Path(__file__).parents[1]))
from python_common import (
    ask_probe,
    describe,
    drain,
    native,
    reply,
    send_options,
    send_workflow,
    serve,
)

SETTINGS = json.loads(os.environ["CELERY_CONFORM"])
POOL, ROLE = ["prefork", *sys.argv[1:]][-2:]
APP_NAMES = {
    "broker_url": "broker",
    "result_backend": "backend",
    "queue": "task_default_queue",
    "protocol": "task_protocol",
    "accept": "accept_content",
    "acks_late": "task_acks_late",
    "task_events": "worker_send_task_events",
    "sent_events": "task_send_sent_event",
    "pool_restarts": "worker_pool_restarts",
    "key_prefix": "broker_key_prefix",
    "result_key_prefix": "result_key_prefix",
    "visibility_timeout": "visibility_timeout",
    "silence_timeout": "broker_timeout",
}


def make_queue(name, exchange=None, exchange_type="direct", routing_key=None, **options):
    exchange = Exchange(exchange or name, type=exchange_type)
    if options.pop("single_active_consumer", False):
        options["queue_arguments"] = {"x-single-active-consumer": True}
    return Queue(name, exchange=exchange, routing_key=routing_key or name, **options)


def make_app():
    options = {theirs: SETTINGS[ours] for ours, theirs in APP_NAMES.items() if ours in SETTINGS}
    if "queues" in SETTINGS:
        options["task_queues"] = [make_queue(**queue) for queue in SETTINGS["queues"]]
    if "silence_timeout" in SETTINGS and options["broker"].startswith("amqp"):
        options["broker"] += f"?heartbeat={SETTINGS['silence_timeout'] // 2}"
    if POOL == "async":
        return App("conform", worker_async_concurrency=SETTINGS["concurrency"], **options)
    return App("conform", worker_pool=POOL, **options)


def report_of(task, token, args, kwargs):
    report = {"token": token, "args": args, "kwargs": kwargs, "task": task.name}
    return report | {"id": task.request.id, "process": os.getpid()}


def probe(self, token, /, *args, **kwargs):
    report = report_of(self, token, args, kwargs)
    try:
        answer = ask_probe(SETTINGS["probe_url"], report)
    except SoftTimeLimitExceeded:
        answer = ask_probe(SETTINGS["probe_url"], report | {"soft_time_limit": True})
        if answer["do"] == "raise":
            raise
    return obey(self, answer)


async def async_probe(self, token, /, *args, **kwargs):
    report = report_of(self, token, args, kwargs)
    try:
        answer = await ask_on_the_loop(report)
    except SoftTimeLimitExceeded:
        answer = await ask_on_the_loop(report | {"soft_time_limit": True})
        if answer["do"] == "raise":
            raise
    return obey(self, answer)


async def ask_on_the_loop(report):
    address, body = urlsplit(SETTINGS["probe_url"]), json.dumps(describe(report)).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        writer.write(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        return json.loads((await reader.read()).partition(b"\r\n\r\n")[2])


def obey(self, answer):
    if answer["do"] == "raise":
        raise ValueError(answer["message"])
    if answer["do"] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if answer["do"] == "retry":
        raise self.retry(countdown=answer["countdown"])
    if answer["do"] == "replace":
        raise self.replace(self.app.signature(answer["signature"]))
    if answer["do"] == "send":
        self.app.signature(answer["signature"]).delay(*answer["args"])
        return None
    return native(answer["value"])


def work(app):
    from celery_wire.worker import run_worker

    for name, options in SETTINGS["tasks"].items():
        app.task(name=name, bind=True, **options)(async_probe if POOL == "async" else probe)
    queues = [queue["name"] for queue in SETTINGS.get("queues", [{"name": SETTINGS["queue"]}])]
    logging.basicConfig(level=logging.INFO)
    reply(ready=True)
    options = {"hostname": SETTINGS["node_name"]} if "node_name" in SETTINGS else {}
    if "autoscale" in SETTINGS:
        options["autoscale"] = tuple(SETTINGS["autoscale"])
    run_worker(app, concurrency=SETTINGS["concurrency"], queues=queues, **options)


def answer_requests(app):
    sent = {}

    def send(task, options, args=(), kwargs=None):
        result = app.send_task(task, native(args), native(kwargs), **send_options(options))
        sent[result.id] = result
        return {"id": result.id}

    def wait(id, timeout, group=False):
        result = app.restore_group(id) if group else sent.get(id) or app.AsyncResult(id)
        try:
            return {"value": describe(result.get(timeout=timeout))}
        except TimeoutError:
            return {"timeout": True}
        except Exception as error:
            name = error.exc_type if isinstance(error, RemoteError) else type(error).__name__
            return {"exception": {"type": name, "message": str(error)}}

    serve(send=send, wait=wait, workflow=partial(send_workflow, app, celery_wire))


def control(app):
    def broadcast(command, arguments, **options):
        return {"replies": app.control.broadcast(command, arguments, **options)}

    serve(broadcast=broadcast)


def monitor(app):
    receiver, state, events = app.events.Receiver(), app.events.State(), []

    def receive():
        for event in receiver.events():
            events.append(dict(event))
            state.event(event)

    def task(id):
        known = state.tasks.get(id)
        return {"state": known and known.state, "name": known and known.name}

    def worker(name):
        known = state.workers.get(name)
        return {"alive": known is not None and known.status(time.time()) == "online"}

    threading.Thread(target=receive, daemon=True).start()
    serve(events=lambda: {"events": drain(events)}, task=task, worker=worker)


if __name__ == "__main__":
    roles = {"producer": answer_requests, "result-reader": answer_requests, "worker": work}
    roles |= {"controller": control, "monitor": monitor}
    if POOL == "gevent":
        from celery_wire.worker import patch_for_gevent

        patch_for_gevent()
    roles[ROLE](make_app())
