"""Every exception that the library raises, or that a task raises to tell the worker what to do."""

from typing import ClassVar


class CeleryWireError(Exception):
    """The root of the library's exceptions."""


class ConfigurationError(CeleryWireError, ValueError):
    """A setting, URL or option cannot be used."""


class BrokerUnavailable(CeleryWireError, ConnectionError):
    """The broker cannot be reached, or the connection to it was lost."""


class BrokerBlocked(BrokerUnavailable):
    """The broker is short of memory or disk, and takes no messages until some are consumed."""


class BrokerMisconfigured(BrokerUnavailable):
    """The broker turns us away, as for a wrong password, and will until someone changes that."""


class BackendUnavailable(CeleryWireError, ConnectionError):
    """The result store cannot be reached, or will not take writes."""


class SendRefused(CeleryWireError):
    """The broker did not take a message."""

    taken: tuple[int, ...] | None = ()
    """Of several messages that were sent together, the positions of those that it has confirmed.

    None if it has refused one, and said nothing of the others.
    """


class SharedError(CeleryWireError):
    """An error that Celery also has. Results store it under Celery's name, so both can catch it."""

    celery_module: ClassVar[str] = "celery.exceptions"


class EncodeError(SharedError, TypeError):
    """A value cannot be written in the chosen serialization."""

    celery_module = "kombu.exceptions"


class DecodeError(SharedError):
    """Bytes are not valid in their stated format, or exceed a limit of size or depth."""

    celery_module = "kombu.exceptions"


class ContentDisallowed(DecodeError):
    """A message has a content type that is not accepted."""


class ArgumentError(CeleryWireError, TypeError):
    """An argument does not fit its annotation. The task fails, and is not retried."""


class InvalidTaskError(SharedError):
    """A message can be decoded, but is not a task."""


class NotRegistered(SharedError):
    """The worker has no task of that name."""


class MaxRetriesExceededError(SharedError):
    """A task asked for more retries than it may have."""


class TaskRevokedError(SharedError):
    """The task was revoked, or expired before it started."""


class ChordError(SharedError):
    """A chord's body did not run, because a member did not succeed."""


class SoftTimeLimitExceeded(SharedError):
    """Raised inside a task at its soft time limit."""

    celery_module = "billiard.exceptions"


class TimeLimitExceeded(SharedError):
    """The task was killed at its hard time limit."""

    celery_module = "billiard.exceptions"


class WorkerLostError(SharedError):
    """The process died while it ran the task."""

    celery_module = "billiard.exceptions"


class Retry(SharedError):
    """Ends this attempt and asks for another. `Task.retry` raises it."""


class Ignore(SharedError):
    """Raised by a task to end without storing a result."""


class Reject(SharedError):
    """Raised by a task to send its message back to the queue, or else to quarantine."""

    def __init__(self, reason: object = None, requeue: bool = False) -> None:
        super().__init__(reason, requeue)
        self.reason = reason
        """Why the task rejected its message."""
        self.requeue = requeue
        """Whether the message goes back to its queue."""


class RemoteError(CeleryWireError):
    """A task's exception whose class this process has not imported."""

    def __init__(self, *args: object, exc_type: str = "", exc_module: str | None = None) -> None:
        super().__init__(*args)
        self.exc_type = exc_type
        """The name of the exception's class."""
        self.exc_module = exc_module
        """The module of that class."""

    def __str__(self) -> str:
        name = f"{self.exc_module}.{self.exc_type}" if self.exc_module else self.exc_type
        return f"{name}: {super().__str__()}"
