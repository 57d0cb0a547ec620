"""Celery itself, driven through its public API. docs/conformance.md has the contract."""

import json
import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import celery
from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from celery.exceptions import TimeoutError as WaitTimedOut
from kombu import Exchange, Queue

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
CELERY_NAMES = {
    "broker_url": "broker_url",
    "result_backend": "result_backend",
    "queue": "task_default_queue",
    "protocol": "task_protocol",
    "accept": "accept_content",
    "acks_late": "task_acks_late",
    "task_events": "worker_send_task_events",
    "sent_events": "task_send_sent_event",
    "pool_restarts": "worker_pool_restarts",
}


def make_queue(name, exchange=None, exchange_type="direct", routing_key=None, **options):
    names = {"type": "x-queue-type", "single_active_consumer": "x-single-active-consumer"}
    arguments = {theirs: options[ours] for ours, theirs in names.items() if ours in options}
    return Queue(
        name,
        Exchange(exchange or name, exchange_type),
        routing_key or name,
        max_priority=options.get("max_priority"),
        queue_arguments=arguments or None,
    )


def make_app():
    app = Celery("conform")
    app.conf.update(
        {theirs: SETTINGS[ours] for ours, theirs in CELERY_NAMES.items() if ours in SETTINGS}
    )
    if "queues" in SETTINGS:
        app.conf.task_queues = [make_queue(**queue) for queue in SETTINGS["queues"]]
    transport = {"key_prefix": "global_keyprefix", "visibility_timeout": "visibility_timeout"}
    app.conf.broker_transport_options = {
        theirs: SETTINGS[ours] for ours, theirs in transport.items() if ours in SETTINGS
    }
    if "silence_timeout" in SETTINGS:
        app.conf.broker_heartbeat = SETTINGS["silence_timeout"] // 2
        app.conf.broker_transport_options["socket_timeout"] = SETTINGS["silence_timeout"]
    if "result_key_prefix" in SETTINGS:
        app.conf.result_backend_transport_options = {
            "global_keyprefix": SETTINGS["result_key_prefix"]
        }
    return app


def probe(self, token, /, *args, **kwargs):
    report = {"token": token, "args": args, "kwargs": kwargs, "task": self.name}
    report |= {"id": self.request.id, "process": os.getpid()}
    try:
        answer = ask_probe(SETTINGS["probe_url"], report)
    except SoftTimeLimitExceeded:
        answer = ask_probe(SETTINGS["probe_url"], report | {"soft_time_limit": True})
        if answer["do"] == "raise":
            raise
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
    for name, options in SETTINGS["tasks"].items():
        app.task(name=name, bind=True, **options)(probe)
    options = [f"--concurrency={SETTINGS['concurrency']}", "--loglevel=info"]
    if "node_name" in SETTINGS:
        options.append(f"--hostname={SETTINGS['node_name']}")
    else:
        options.append("--without-heartbeat")
    if not SETTINGS.get("peers"):
        options += ["--without-mingle", "--without-gossip"]
    if "autoscale" in SETTINGS:
        options.append("--autoscale={},{}".format(*SETTINGS["autoscale"]))
    reply(ready=True)
    sys.exit(app.start(["worker", *options]))


def answer_requests(app):
    sent = {}

    def send(task, options, args=None, kwargs=None):
        if "exchange" in options:  # Celery learns an exchange's type from a queue bound to it.
            bound = (
                each for each in app.conf.task_queues if each.exchange.name == options["exchange"]
            )
            options["queue"] = next(bound)
        result = app.send_task(task, native(args), native(kwargs), **send_options(options))
        sent[result.id] = result
        return {"id": result.id}

    def wait(id, timeout, group=False):
        result = (
            app.GroupResult.restore(id, app=app) if group else sent.get(id) or app.AsyncResult(id)
        )
        try:
            return {"value": describe(result.get(timeout=timeout))}
        except WaitTimedOut:
            return {"timeout": True}
        except Exception as error:
            return {"exception": {"type": type(error).__name__, "message": str(error)}}

    serve(send=send, wait=wait, workflow=partial(send_workflow, app, celery))


def control(app):
    def broadcast(command, arguments, **options):
        return {"replies": app.control.broadcast(command, arguments, **options)}

    serve(broadcast=broadcast)


def monitor(app):
    state, events = app.events.State(), []

    def on_event(event):
        events.append(dict(event))
        state.event(event)

    def task(id):
        known = state.tasks.get(id)
        return {"state": known and known.state, "name": known and known.name}

    def worker(name):
        return {"alive": name in state.workers and state.workers[name].alive}

    receiver = app.events.Receiver(app.connection(), handlers={"*": on_event})
    threading.Thread(target=receiver.capture, daemon=True).start()
    serve(events=lambda: {"events": drain(events)}, task=task, worker=worker)


if __name__ == "__main__":
    roles = {"producer": answer_requests, "result-reader": answer_requests, "worker": work}
    roles |= {"controller": control, "monitor": monitor}
    roles[sys.argv[1]](make_app())
