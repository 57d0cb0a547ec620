"""A worker's consumer, driven by a test that can wait."""

import asyncio
import inspect
import threading

from celery_wire.brokers import open_async_broker
from celery_wire.brokers.nonblocking import PrefetchLimit
from tests.support.waiting import TIMEOUT, wait_until


class BlockingConsumer:
    """The consumer runs in a thread, and reconnects only when `reconnect` is called."""

    def __init__(self, app):
        self._arrived = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._broker = open_async_broker(app.conf)
        self.consumer = self.call(self._broker.consumer, "test", self._arrived.append)
        self.reconnect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call(self._stop_running)
        self.call(self.consumer.close)
        self.call(self._broker.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, function, *args):
        async def run():
            value = function(*args)
            return await value if inspect.isawaitable(value) else value

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(TIMEOUT)

    def reconnect(self):
        self.call(self.consumer.connect)
        self.call(self._start_running)

    def _start_running(self):
        self._running = asyncio.create_task(self.consumer.run())

    async def _stop_running(self):
        self._running.cancel()
        await asyncio.gather(self._running, return_exceptions=True)

    @property
    def is_connected(self):
        return not self._running.done()

    def subscribe(self, queues, prefetch):
        self.call(self.consumer.declare, queues)
        self.call(self.consumer.subscribe, queues, PrefetchLimit(prefetch))

    def take(self, count=0):
        """All that has arrived, once that is at least `count`."""
        wait_until(lambda: len(self._arrived) >= count)
        return [self._arrived.pop(0) for _ in range(len(self._arrived))]

    def ack(self, *deliveries):
        for delivery in deliveries:
            self.call(self.consumer.ack, delivery)
        self.call(self.consumer.flush)

    def restore(self, deliveries):
        self.call(self.consumer.restore, deliveries)
        self.call(self.consumer.flush)
