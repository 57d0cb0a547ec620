"""The reference. Only its clock is replaced."""

import asyncio
from contextlib import closing, nullcontext, suppress
from unittest import mock

from celery_wire import App, Exchange, Queue
from celery_wire.backends.nonblocking import Joined
from celery_wire.backends.redis.async_backend import AsyncRedisBackend
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import SendRefused
from celery_wire.protocol import envelope
from celery_wire.protocol.control import requests
from celery_wire.protocol.events import messages
from celery_wire.protocol.intake import full_intake
from celery_wire.worker.runtime import NativeRuntime
from tests.vectors.drivers.base import Driver
from tests.vectors.notation import as_bytes


class ReferenceDriver(Driver):
    def make_app(self, key_prefix, result_key_prefix):
        if self.now:
            self.stack.enter_context(mock.patch("time.time", self.now.timestamp))
        app = App(
            "proj",
            broker=self.url,
            backend=self.url,
            broker_key_prefix=key_prefix,
            result_key_prefix=result_key_prefix,
            task_protocol=self.given.get("protocol", 2),
        )
        return self.stack.enter_context(app)

    def run(self, raw, function):
        app, delivery = self.app, self._delivery(raw)
        task = app.task(name="proj.add", bind=True)(function)
        intake = full_intake(delivery, app.limits)
        if intake.error or intake.task.name not in app.tasks:
            return None
        runtime, policies = NativeRuntime(app), {task.name: task.policy}
        executor = runtime.executor("worker@example.com", policies)
        effects = executor.run(delivery, app.read(delivery), nullcontext).effects
        app.backend.store(effects.records)
        app.broker.publish(effects.sends)
        for part in effects.parts:
            asyncio.run(self._join(part, runtime._outcomes(policies)))
        names = ("name", "id", "retries", "eta", "expires", "time_limit", "soft_time_limit")
        return {name: getattr(intake.task, name) for name in names}

    async def _join(self, part, outcomes):
        with closing(AsyncRedisBackend(self.url, self.app.conf)) as chords:
            if await chords.join_chord(part) is Joined.CLAIMED:
                claim = await chords.read_chord(part.group_id)
                effects = outcomes.chord_complete(part, claim, self.now.timestamp())
                self.app.backend.store(effects.records)
                self.app.broker.publish(effects.sends)
                await chords.close_chord(part.group_id)

    def broker_keys(self):
        keys = Keys(self.app.conf)
        return {
            "list": keys.list(self.given["queue"], 0),
            "bindings": keys.bindings(self.given["queue"]),
            "unacked": keys.unacked,
            "unacked_index": keys.unacked_index,
        }

    def send_to_topic(self, exchange, queue, binding_key):
        bound = Queue(queue, Exchange(exchange, "topic"), binding_key)
        with suppress(SendRefused):  # It tells the caller that no queue matched.
            self.app.send_task("proj.add", queue=bound, routing_key=self.given["routing_key"])

    def answer(self, raw, node_name, value):
        limits = self.app.limits
        command, _ = requests.read_command(self._delivery(raw).message, limits)
        if command.is_for(node_name) and command.reply_to:
            to, clock = command.reply_to, self.app.clock.tick()
            reply = requests.write_reply(
                to, command.ticket, node_name, value, "json", clock, limits
            )
            self.app.broker.publish([reply])

    def send_events(self, hostname, events):
        made = [self.app.events.make(each["type"], hostname, **each["fields"]) for each in events]
        written = messages.write_batch(made) if made[1:] else messages.write_event(made[0])
        self.app.broker.broadcast(messages.event_exchange(self.app.conf.event_exchange), *written)

    def events_in(self, raw):
        return messages.read_events(self._delivery(raw).message, self.app.limits)

    def _delivery(self, raw):
        return envelope.unwrap(as_bytes(raw), self.given.get("queue", "celery"), self.app.limits)
