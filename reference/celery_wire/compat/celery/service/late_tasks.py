"""Tasks that the app registers after the worker has started."""

from typing import Any

from celery import Task

from celery_wire.client.app import App
from celery_wire.compat.celery import interception
from celery_wire.compat.celery.service.requests import has_own_request
from celery_wire.compat.celery.service.state import Ask
from celery_wire.compat.celery.tasks import CeleryTask


class LateTasks:
    """Such a task exists only in the service child, so it can run only if tasks run there too."""

    def __init__(self, worker: Any, app: App, ask: Ask, is_in_pool: bool) -> None:
        self._celery, self._hostname = worker.app, worker.hostname
        self._app = app
        self._ask = ask
        self._is_in_pool = is_in_pool
        self._known = set(app.tasks)

    def update_strategies(self) -> None:
        """In place of the consumer's method."""
        new = {name: task for name, task in self._celery.tasks.items() if name not in self._known}
        if new and not self._is_in_pool:
            raise NotImplementedError(
                f"celery-wire cannot add the task {min(new)} to a prefork pool from here: "
                "import its module with the command pool_restart"
            )
        for name, task in new.items():
            if task.Strategy != Task.Strategy:
                raise NotImplementedError(f"celery-wire cannot run the Strategy of {name}")
            policy = CeleryTask(self._app, task).policy
            interception.build_tracers(self._celery, self._hostname, {name: task})
            self._known.add(name)
            self._ask(
                "add_task",
                {"name": name, "policy": policy, "has_own_request": has_own_request(task)},
            )
