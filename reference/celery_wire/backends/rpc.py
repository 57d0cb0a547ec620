"""The rpc backend: results are messages to the queue that a task names in `reply_to`."""

import logging
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

from celery_wire.backends.base import Chords
from celery_wire.backends.waiting import wait_until_ready
from celery_wire.brokers import Broker, Listener
from celery_wire.errors import BrokerUnavailable, DecodeError
from celery_wire.per_process import PerProcess
from celery_wire.protocol import encoding, results
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.message import Message
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.routing import Route, Send
from celery_wire.settings import Settings

logger = logging.getLogger(__name__)

# This many results are kept after they were read, so that they can be read again.
_READ_RESULTS_KEPT = 10_000
# The seconds that one thread blocks on the queue, before the others can check what arrived.
_RECEIVE_TIMEOUT = 0.05
# As long as RabbitMQ keeps an unused reply queue.
_REPLY_LIFETIME = 86400


class RpcBackend:
    """Sends results as replies, and reads the replies to the tasks that this process sent."""

    location = "rpc://"
    shared = False
    chords: Chords | None = None

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._broker = broker
        self._serializer = settings.result_serializer
        # A forked child needs a queue of its own, or it would take its parent's replies.
        self._replies = PerProcess(lambda: _ReplyQueue(broker, settings))

    def reply_to(self) -> str:
        """The name of this process's reply queue, which exists once this returns (RESULT-021)."""
        return self._replies.get().open()

    def store(self, records: Sequence[Record]) -> None:
        """Send each record to its task's reply queue (RESULT-022), if it has one (RESULT-024)."""
        if sends := replies_of(records, self._serializer):
            self._broker.publish(sends)

    def read(self, task_id: str) -> Result:
        return self.wait(task_id, 0)

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        return [self.read(task_id) for task_id in task_ids]

    def wait(self, task_id: str, timeout: float) -> Result:
        return wait_until_ready(partial(self._replies.get().next_state, task_id), timeout)

    def notices(self, on_change: object) -> None:
        return None

    def forget(self, task_id: str) -> None:
        self._replies.get().forget(task_id)

    def close(self) -> None:
        self._replies.get().close()


def replies_of(records: Sequence[Record], serializer: str) -> list[Send]:
    """A message for each record whose task named a reply queue (RESULT-022, RESULT-024)."""
    chosen = encoding.SERIALIZERS[serializer]
    return [
        Send(
            # A caller that has gone away has taken its queue with it.
            Route("", record.reply_to, mandatory=False, lifetime=_REPLY_LIFETIME),
            Message(
                record.payload,
                chosen.content_type,
                chosen.content_encoding,
                correlation_id=record.correlation_id or record.task_id,
                persistent=False,
            ),
        )
        for record in records
        if record.reply_to
    ]


class _ReplyQueue:
    """One process's reply queue, and the results that have arrived on it, by id (RESULT-027)."""

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._broker = broker
        self._limits = settings.limits
        self._lifetime = settings.result_expires
        self._queue = str(uuid.uuid4())
        self._lock = threading.Lock()
        self._listener: Listener | None = None
        self._unread: OrderedDict[str, tuple[float, Result]] = OrderedDict()
        self._read: OrderedDict[str, Result] = OrderedDict()

    def open(self) -> str:
        if not self._listener:
            with self._lock:
                self._connect()
        return self._queue

    def next_state(self, task_id: str, timeout: float) -> Result:
        """Receive replies until the task's state is final or none is left, and return the state."""
        timeout = min(timeout, _RECEIVE_TIMEOUT)
        while True:
            arrived = False
            if self._lock.acquire(timeout=_RECEIVE_TIMEOUT):
                try:
                    if not self._known(task_id).ready:
                        arrived = self._receive(timeout)
                    if (result := self._known(task_id)).ready:
                        return self._mark_read(result)
                finally:
                    self._lock.release()
            if not arrived:
                return self._known(task_id)
            timeout = 0

    def forget(self, task_id: str) -> None:
        with self._lock:
            self._unread.pop(task_id, None)
            self._read.pop(task_id, None)

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def _connect(self) -> Listener:
        self._listener = self._listener or self._broker.listen_for_results(self._queue)
        return self._listener

    def _known(self, task_id: str) -> Result:
        unread = self._unread.get(task_id)
        return unread[1] if unread else self._read.get(task_id) or Result(task_id)

    def _mark_read(self, result: Result) -> Result:
        self._read[result.task_id] = result
        self._unread.pop(result.task_id, None)
        if len(self._read) > _READ_RESULTS_KEPT:
            self._read.popitem(last=False)
        return result

    def _receive(self, timeout: float) -> bool:
        """Returns whether there may be more to receive at once."""
        was_open = self._listener is not None
        try:
            messages = self._connect().receive(timeout)
        except BrokerUnavailable:
            self.close()
            # The connection may have been lost while idle, so try a new one before failing.
            if was_open:
                return True
            raise
        now = time.monotonic()
        for result in filter(None, map(self._parse, messages)):
            known = self._known(result.task_id)
            # A retry's next attempt can finish before the RETRY of the last one arrives.
            if known.status != results.SUCCESS and (result.ready or not known.ready):
                self._unread[result.task_id] = (now, result)
        while self._lifetime and self._unread:
            oldest, _ = next(iter(self._unread.values()))
            if now - oldest < self._lifetime:
                break
            self._unread.popitem(last=False)
        return bool(messages)

    def _parse(self, message: Message) -> Result | None:
        try:
            fields = encoding.decode(message, self._limits)
            named = fields.get("task_id") if isinstance(fields, dict) else None
            task_id = named if named and isinstance(named, str) else message.correlation_id
            return results.read_result(task_id or "", fields)
        except DecodeError as error:
            if message.correlation_id:
                return Result(message.correlation_id, results.FAILURE, write_exception(error))
            logger.warning("Skipping a reply that cannot be read: %s", error)
            return None
