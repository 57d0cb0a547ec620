"""Celery's own producer, consumer, tracer, mailbox and events. Only its clock is replaced."""

from functools import partial

from celery import Celery, signals
from celery.concurrency.solo import TaskPool
from celery.events.event import Event
from celery.worker.consumer import Consumer
from kombu import Exchange, Queue, pools
from kombu.asynchronous.timer import Timer
from kombu.common import QoS
from kombu.serialization import prepare_accept_content
from kombu.utils.json import loads

from tests.vectors.drivers.base import Crash, Driver


class RecordingPool(TaskPool):
    """The solo pool, which also keeps the time limits that the worker gives it."""

    def apply_async(self, *args, timeout=None, soft_timeout=None, **options):
        self.time_limits = {"time_limit": timeout, "soft_time_limit": soft_timeout}
        return super().apply_async(*args, **options)


class CeleryDriver(Driver):
    def make_app(self, key_prefix, result_key_prefix):
        app = self.stack.enter_context(Celery("proj", broker=self.url, backend=self.url))
        app.conf.update(
            broker_transport_options={"global_keyprefix": key_prefix},
            result_backend_transport_options={"global_keyprefix": result_key_prefix},
            accept_content=["json", "msgpack"],
            task_protocol=self.given.get("protocol", 2),
        )
        self.stack.callback(pools.reset)  # They remember what they have declared.
        if self.now:
            app.now = lambda: self.now
        self.connection = self.stack.enter_context(app.connection())
        return app

    def run(self, raw, function):
        self.app.task(name="proj.add", bind=True, shared=False)(function)
        pool, received = RecordingPool(app=self.app), []
        handle = self._consumer(pool).create_task_handler()

        def keep(request, **_):
            received.append(request)

        signals.task_received.connect(keep)
        self.stack.callback(signals.task_received.disconnect, keep)
        try:
            handle(self._message(raw))
            for request in received:  # A worker would first wait for the ETA.
                request.execute_using_pool(pool)
        except Exception as error:
            raise Crash(repr(error)) from error
        for request in received:
            return pool.time_limits | {
                "name": request.type,
                "id": request.id,
                "retries": request._context.retries,
                "eta": request.eta,
                "expires": request.expires,
            }

    def _consumer(self, pool):
        worker = self.app.WorkController(pool_cls="solo", hostname="worker@example.com")
        consumer = Consumer(
            lambda request: None, app=self.app, pool=pool, controller=worker, timer=Timer()
        )
        consumer.qos, consumer.event_dispatcher = QoS(None, 1), None
        consumer.update_strategies()
        return consumer

    def _message(self, raw):
        channel = self.connection.default_channel
        message = channel.Message(loads(raw), channel=channel)
        channel.qos.append(message, message.delivery_tag)
        message.accept = prepare_accept_content(self.app.conf.accept_content)
        return message

    def broker_keys(self):
        self.app.send_task("proj.add", queue=self.given["queue"])
        [queue] = self.redis.scan_iter(_type="list")
        [bindings] = self.redis.scan_iter("*.binding.*")
        self.connection.default_channel.basic_get(self.given["queue"])
        [unacked] = self.redis.scan_iter(_type="hash")
        [index] = self.redis.scan_iter(_type="zset")
        keys = {"list": queue, "bindings": bindings, "unacked": unacked, "unacked_index": index}
        return {name: key.decode() for name, key in keys.items()}

    def send_to_topic(self, exchange, queue, binding_key):
        bound = Queue(queue, Exchange(exchange, "topic"), binding_key)
        self.app.send_task("proj.add", queue=bound, routing_key=self.given["routing_key"])

    def answer(self, raw, node_name, value):
        message = self._message(raw)
        handlers = {message.payload["method"]: lambda state, **arguments: value}
        mailbox = self.app.control.mailbox(self.connection)
        node = mailbox.Node(node_name, channel=message.channel, handlers=handlers)
        node.handle_message(message.payload, message)

    def send_events(self, hostname, events):
        batched = ["task"] if events[1:] else []
        clocked = partial(Event, __now__=self.now.timestamp)
        with self.app.events.Dispatcher(self.connection, hostname, buffer_group=batched) as sender:
            for each in events:
                sender.send(each["type"], Event=clocked, **each["fields"])
            sender.flush()

    def events_in(self, raw):
        message, events = self._message(raw), []
        receiver = self.app.events.Receiver(self.connection, handlers={"*": events.append})
        receiver._receive(message.payload, message)
        return events
