"""Reading what a worker needs to admit a task, without decoding a large body.

Arguments are decoded in the pool process that runs the task. A body that exhausts memory then
kills only that process, which counts as an attempt (SAFE-006).
"""

from contextlib import suppress

from msgspec import Struct, structs

from celery_wire.errors import CeleryWireError, DecodeError, InvalidTaskError
from celery_wire.protocol import encoding, envelope
from celery_wire.protocol.encoding import Decoder, Limits
from celery_wire.protocol.headers import SEEN_HEADER, START_AT_HEADER
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import KNOWN_HEADERS, read_headers, read_task, salvage_task
from celery_wire.protocol.text import brief, shorten

# The only headers that admission reads.
ADMISSION_HEADERS = KNOWN_HEADERS | {SEEN_HEADER, START_AT_HEADER}
# Stands for a task of which not even the id is known.
UNIDENTIFIED = TaskMessage(id="", name="")
# Characters. Only a protocol 1 body, or an envelope on Redis, has room for a longer field.
_LONGEST_FIELD = 2**17
_LONGEST_STAMPS = 2**16


class Intake(Struct, frozen=True):
    """A task without its arguments and embed. If it is malformed, what identifies it, and why."""

    task: TaskMessage
    error: CeleryWireError | None = None


def is_small(delivery: Delivery) -> bool:
    """Whether the worker's main process may decode the body."""
    return delivery.envelope is None and encoding.is_small(delivery.message)


def quick_intake(delivery: Delivery, limits: Limits) -> Intake | None:
    """None if a child process has to decode the body, which `full_intake` does."""
    if "task" in delivery.message.headers and not delivery.defect:
        try:
            return Intake(read_headers(delivery.message, limits))
        except CeleryWireError:
            pass
    is_ours = is_small(delivery) and delivery.message.content_type not in limits.foreign
    return full_intake(delivery, limits) if is_ours else None


def full_intake(delivery: Delivery, limits: Limits, decode: Decoder = encoding.decode) -> Intake:
    """Never raises, and what it returns is small however large the body is (TASK-031)."""
    message = envelope.opened(delivery, limits).message
    try:
        if delivery.defect:
            raise DecodeError(delivery.defect)
        return _small_intake(read_task(message, limits, decode), None)
    except Exception as error:
        known = error if isinstance(error, CeleryWireError) else InvalidTaskError(brief(error))
        cause = known.with_traceback(None)
    return _small_intake(salvage_task(message, limits) or UNIDENTIFIED, cause)


def with_body(
    delivery: Delivery, task: TaskMessage, limits: Limits, decode: Decoder = encoding.decode
) -> TaskMessage:
    """The task with as much of its body as can be read, so that its workflow can be told."""
    message = envelope.opened(delivery, limits).message
    with suppress(CeleryWireError):
        return read_task(message, limits, decode)
    return salvage_task(message, limits) or task


def for_display(
    delivery: Delivery, task: TaskMessage, limits: Limits, largest: int = encoding.SMALL_BODY
) -> TaskMessage:
    """The task with its arguments, or for a large body with their display text in their place."""
    if task.serializer in encoding.SERIALIZERS and is_small(delivery):
        task = with_body(delivery, task, limits)
        if delivery.size <= largest and not task.compression:
            return task
        task = _without_body(task)
    return as_text(task)


def as_text(task: TaskMessage) -> TaskMessage:
    """For a task without its body: the display text of its arguments, in their place."""
    args, kwargs = shorten(task.argsrepr or "(...)"), shorten(task.kwargsrepr or "{...}")
    return structs.replace(
        task,
        args=[] if args in ("()", "[]") else [args],
        kwargs={} if kwargs == "{}" else {"...": kwargs},
        argsrepr=args,
        kwargsrepr=kwargs,
    )


def _small_intake(task: TaskMessage, error: CeleryWireError | None) -> Intake:
    task = _without_body(task)
    for field, value in structs.asdict(task).items():
        if isinstance(value, str) and len(value) > _LONGEST_FIELD:
            task_id = task.id if len(task.id) <= _LONGEST_FIELD else ""
            error = InvalidTaskError(f"its {field} is longer than {_LONGEST_FIELD:,} characters")
            return Intake(TaskMessage(id=task_id, name=shorten(task.name)), error)
    return Intake(task, error)


def _without_body(task: TaskMessage) -> TaskMessage:
    # In protocol 1 the stamps are in the body, and can be as large as it is.
    has_small_stamps = len(repr(task.stamps)) <= _LONGEST_STAMPS
    # An app's own serializer can put the app's objects there, which must stay in this process.
    has_small_stamps &= task.protocol == 2 or task.serializer in encoding.SERIALIZERS
    return structs.replace(
        task,
        args=[],
        kwargs={},
        argsrepr=shorten(task.shown_args),
        kwargsrepr=shorten(task.shown_kwargs),
        callbacks=None,
        errbacks=None,
        chain=None,
        chord=None,
        custom_headers={},
        stamps=task.stamps if has_small_stamps else {},
    )
