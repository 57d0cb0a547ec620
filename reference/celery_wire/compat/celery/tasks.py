"""A Celery app's tasks, as the worker and the commands need to know them."""

from typing import Any

from msgspec import structs

from celery_wire.client.task import Task
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.routing import DESTINATION_OPTIONS

_SHARED_OPTIONS = ("time_limit", "soft_time_limit", *DESTINATION_OPTIONS, "priority", "expires")


class CeleryTask(Task[..., Any]):
    """It has the options of a Celery task. The task itself is run by Celery's tracer."""

    def __init__(self, app: Any, theirs: Any) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            return theirs(*args, **kwargs)

        call.__module__ = type(theirs).__module__
        self._theirs = theirs
        super().__init__(app, call, theirs.name, False, _options(theirs))

    @property
    def policy(self) -> Policy:
        theirs = self._theirs
        try:
            policy = super().policy
        except ValueError as error:
            raise ConfigurationError(f"the task {self.name}: {error}") from None
        return structs.replace(
            policy,
            has_time_limit=self.app.conf.worker_pool in ("prefork", "gevent"),
            has_soft_time_limit=self.app.conf.worker_pool == "prefork",
            sends_events=bool(theirs.send_events),
            repeats_after_timeout=bool(theirs.acks_late) and not acknowledges(theirs, "timeout"),
        )


def acknowledges(task: Any, after: str) -> bool:
    """`after` is "failure" or "timeout". Celery has had an option for each since 5.7."""
    own = getattr(task, f"acks_on_{after}", None)
    return bool(task.acks_on_failure_or_timeout if own is None else own)


def _options(task: Any) -> Any:
    options = {name: value for name in _SHARED_OPTIONS if (value := getattr(task, name, None))}
    for name in options.keys() & {"queue", "exchange"}:
        options[name] = getattr(options[name], "name", options[name])
    if task.rate_limit and not task.app.conf.worker_disable_rate_limits:
        options["rate_limit"] = task.rate_limit
    if hasattr(task, "keep_failed"):  # Celery makes an attribute of any option.
        options["keep_failed"] = bool(task.keep_failed)
    return options | {"acks_late": bool(task.acks_late), "ignore_result": task.ignore_result}
