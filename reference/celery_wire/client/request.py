"""What a running task knows of the message that started it."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from celery_wire.left_out import left_out
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import SignatureFields, TaskMessage


@left_out(
    properties="use request.delivery_info, correlation_id and reply_to",
    utc="times are always in UTC",
    logfile="use the logging module",
    loglevel="use the logging module",
)
class Request(Struct, frozen=True):
    """`self.request` in a bound task. A task that is called directly has no id."""

    message: TaskMessage = TaskMessage(id="", name="")
    delivery: Delivery | None = None
    hostname: str | None = None
    """The name of the worker."""
    children: list[str] = []
    """The ids of the tasks that this one has sent so far."""
    is_eager: bool = False
    """Whether `apply` runs it."""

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
    def correlation_id(self) -> str | None:
        """The message's correlation id, which is usually the task's id."""
        return self.message.correlation_id

    @property
    def reply_to(self) -> str | None:
        """The queue of an `rpc://` result."""
        return self.message.reply_to

    @property
    def origin(self) -> str | None:
        """The name of the process that sent the task."""
        return self.message.origin

    @property
    def shadow(self) -> str | None:
        """The name that logs and monitors show in place of the task's."""
        return self.message.shadow

    @property
    def argsrepr(self) -> str:
        """The positional arguments as logs and monitors show them."""
        return self.message.shown_args

    @property
    def kwargsrepr(self) -> str:
        """The keyword arguments as logs and monitors show them."""
        return self.message.shown_kwargs

    @property
    def ignore_result(self) -> bool | None:
        """Whether the sender wants no result stored, or None if it did not say."""
        return self.message.ignore_result

    @property
    def group_index(self) -> int | None:
        """The task's position in its group."""
        return self.message.group_index

    @property
    def callbacks(self) -> list[SignatureFields] | None:
        """The signatures that are sent if the task succeeds."""
        return self.message.callbacks

    @property
    def errbacks(self) -> list[SignatureFields] | None:
        """The signatures that are sent if the task fails."""
        return self.message.errbacks

    @property
    def chain(self) -> list[SignatureFields] | None:
        """The remaining steps of the task's chain, with the next one last."""
        return self.message.chain

    @property
    def chord(self) -> SignatureFields | None:
        """The body of the chord that the task is a member of."""
        return self.message.chord

    @property
    def replaced_task_nesting(self) -> int:
        """How many replacements have led to this task."""
        return self.message.replaced_task_nesting

    @property
    def stamped_headers(self) -> list[str]:
        """The names of the task's stamps."""
        return list(self.message.stamps)

    def get(self, name: str, default: Any = None) -> Any:
        """One of these attributes, or else the header of that name."""
        return getattr(self, name, self.headers.get(name, default))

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
