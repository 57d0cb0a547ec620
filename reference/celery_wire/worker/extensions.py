"""Where an app's own code has a say in the worker's work, as the main process sees it."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

from celery_wire.client.app import App
from celery_wire.protocol.intake import Intake, full_intake
from celery_wire.protocol.message import Delivery, Message
from celery_wire.worker.core.reports import Report
from celery_wire.worker.core.state import Claim
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.observers.log import log_report
from celery_wire.worker.target import Target


class Extensions:
    """What a native app needs. A Celery app's subclass has more, all run in child processes."""

    def __init__(self, app: App, using: Facilities) -> None:
        # The control commands that the service child answers.
        self.commands: Container[str] = app.commands
        # The names of the tasks whose messages go to `intake` however small they are.
        self.watched_tasks: Container[object] = ()
        # What the service child can ask for besides the built-in commands, by name.
        self.requests: dict[str, Callable[..., None]] = {}
        self._app = app
        self._using = using

    async def start(self, worker: Target) -> None:
        """Awaited once, before the first task starts."""

    async def run(self, worker: Target) -> None:
        """Runs from then until the worker ends."""

    def shutting_down(self, signal_number: int, is_cold: bool) -> None:
        """A signal has asked the worker to stop."""

    async def intake(self, delivery: Delivery) -> Intake:
        return await self._using.offload(partial(full_intake, delivery, self._app.limits))

    def observe(self, report: Report, claim: Claim) -> None:
        log_report(report, claim)

    async def before_command(self) -> None:
        """One of `commands` is about to be sent to the service child."""

    async def more_stats(self) -> dict[str, Any]:
        return {}

    async def read_command(self, delivery: Delivery) -> Delivery:
        """The same control request, in a format that the main process may decode."""
        return delivery

    async def write_command(self, message: Message, content_type: str | None) -> Message:
        """The reverse, for a request or a reply. None stands for the app's usual format."""
        return message

    def broadcast(self, command: str, arguments: dict[str, Any], **options: Any) -> Any:
        """It blocks, so call it in a child process."""
        return self._app.control.broadcast(command, arguments, **options)
