"""What a running task knows of the message that started it."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage


class Request(Struct, frozen=True):
    """`self.request` in a bound task. A task that is called directly has no id."""

    message: TaskMessage = TaskMessage(id="", name="")
    delivery: Delivery | None = None
    hostname: str | None = None
    # The ids of the tasks that this one has sent so far.
    children: list[str] = []

    @property
    def called_directly(self) -> bool:
        """Whether the task was called as a function, and not by a worker."""
        return self.delivery is None

    @property
    def id(self) -> str | None:
        """The task's id."""
        return self.message.id or None

    @property
    def task(self) -> str:
        """The task's name."""
        return self.message.name

    @property
    def args(self) -> list[Any]:
        """The positional arguments."""
        return self.message.args

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self.message.kwargs

    @property
    def retries(self) -> int:
        """How often the task has been retried so far."""
        return self.message.retries

    @property
    def eta(self) -> datetime | None:
        """The time before which the task was not to start."""
        return self.message.eta

    @property
    def expires(self) -> datetime | None:
        """The time after which the task was not to start."""
        return self.message.expires

    @property
    def timelimit(self) -> tuple[float | None, float | None]:
        """The message's hard and soft time limits, in seconds."""
        return self.message.time_limit, self.message.soft_time_limit

    @property
    def headers(self) -> dict[str, Any]:
        """The headers that are not part of the protocol."""
        return self.message.custom_headers

    @property
    def stamps(self) -> dict[str, Any]:
        """The task's stamps, by name."""
        return self.message.stamps

    @property
    def root_id(self) -> str | None:
        """The id of the first task of the workflow, which can be this one."""
        return self.message.root_id or self.id

    @property
    def parent_id(self) -> str | None:
        """The id of the task that sent this one."""
        return self.message.parent_id

    @property
    def group(self) -> str | None:
        """The id of the group that the task is a member of."""
        return self.message.group_id

    @property
    def delivery_info(self) -> dict[str, Any]:
        """The exchange, routing key, queue and priority, and whether it was redelivered."""
        return describe_delivery(self.delivery) if self.delivery else {}


def describe_delivery(delivery: Delivery) -> dict[str, Any]:
    """A delivery in the form of `delivery_info`."""
    return {
        "exchange": delivery.exchange,
        "routing_key": delivery.routing_key,
        "queue": delivery.queue,
        "priority": delivery.message.priority,
        "redelivered": delivery.redelivered,
    }
