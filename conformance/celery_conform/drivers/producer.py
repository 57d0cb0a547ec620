"""The drivers for the producer and result-reader roles."""

from collections.abc import Mapping
from typing import Any

from celery_conform.drivers.base import PROBE_TASK, Driver
from celery_conform.wire.messages import Fields, Message, new_id, result_record


class Producer(Driver):
    """Makes the implementation send tasks, and reads them from the broker."""

    def submit(self, *args: Any, kwargs: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Has the library send a task, and gives the id that the library reports, or None."""
        reply = self.try_to_submit(*args, kwargs=kwargs, **options)
        if "error" in reply:
            raise AssertionError(f"the task to be sent, but the library said: {reply['error']}")
        return reply["id"]

    def try_to_submit(self, *args: Any, **options: Any) -> Fields:
        self.start_submitting(*args, **options)
        return self.adapter.reply()

    def start_submitting(
        self,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        name: str = PROBE_TASK,
        **options: Any,
    ) -> None:
        given = {"args": args or None, "kwargs": kwargs}
        fields = {name: value for name, value in given.items() if value is not None}
        self.adapter.request("send", task=name, options=options, **fields)

    def send(self, *args: Any, **options: Any) -> Message:
        """Has the library send a task, and takes it from the queue."""
        if queue := options.get("queue"):
            self.wire.declare(queue)
        self.submit(*args, **options)
        return self.take(queue)

    def clear(self) -> None:
        while self.wire.waiting(self.queue):
            self.wire.take(self.queue)
        super().clear()


class ResultReader(Producer):
    """A producer that can also wait for a task's result."""

    def reply(self, request: Message, status: str, result: Any) -> None:
        """Sends the rpc result of a task that the library has sent."""
        id = request.headers["id"]
        message = Message(b"", properties=Fields(correlation_id=id, delivery_mode=1))
        message.encode(result_record(id, status, result))
        self.wire.publish(request.properties["reply_to"], message)

    def outcome(self, status: str, result: Any) -> Fields:
        """What the caller is given for a task that has ended so, with either backend."""
        if self.uses_rpc:
            self.reply(request := self.send(), status, result)
            return self.wait(request.headers["id"])
        self.results.write(id := new_id(), result_record(id, status, result))
        return self.wait(id)

    def start_waiting(self, id: str, timeout: float | None = None) -> None:
        self.adapter.request("wait", id=id, timeout=timeout or self.adapter.timeout)

    def wait(self, id: str, timeout: float | None = None) -> Fields:
        self.start_waiting(id, timeout)
        return self.adapter.reply()
