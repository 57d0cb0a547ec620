"""An App that stands in for a Celery app."""

from functools import cached_property
from types import ModuleType
from typing import Any

from celery.backends.base import DisabledBackend
from msgspec import structs

from celery_wire.backends import Backend
from celery_wire.beat.base import Beat, BeatOptions
from celery_wire.client.app import App
from celery_wire.compat.celery import conf, routing
from celery_wire.compat.celery.backend import CeleryBackend
from celery_wire.compat.celery.beat import CeleryBeat
from celery_wire.compat.celery.decoding import accepted_content_types
from celery_wire.compat.celery.tasks import CeleryTask
from celery_wire.protocol.encoding import SERIALIZER_NAMES


class CeleryApp(App):
    """Has the Celery app's settings, queues and tasks in our terms."""

    def __init__(self, celery: Any, with_tasks: bool) -> None:
        self.celery = celery
        if with_tasks:  # First, as the modules of its tasks can change its settings.
            import_modules(celery)
        super().__init__(celery.main, **conf.translate(celery))
        foreign = frozenset(accepted_content_types(celery) - SERIALIZER_NAMES.keys())
        self.limits = structs.replace(self.limits, foreign=foreign)
        self.router = routing.CeleryRouter(celery)
        if with_tasks:
            self.register_tasks_of(None)

    @cached_property
    def backend(self) -> Backend | None:
        import_modules(self.celery)  # A backend can be made of Django's models.
        is_disabled = isinstance(self.celery.backend, DisabledBackend)
        return None if is_disabled else CeleryBackend(self.celery)

    @property
    def task_names(self) -> list[str]:
        import_modules(self.celery)
        return [name for name in self.celery.tasks if not name.startswith("celery.")]

    def register_tasks_of(self, module: ModuleType | None) -> None:
        """Celery has registered those of every module already."""
        for name, theirs in self.celery.tasks.items():
            self.tasks[name] = CeleryTask(self, theirs)
            self._send_options[name] = self.tasks[name].send_options

    def make_beat(self, options: BeatOptions) -> Beat:
        return CeleryBeat(self.celery, self, options)


def import_modules(celery: Any) -> None:
    """As Celery's worker does, and only once. For Django, this sets it up."""
    celery.set_current()
    celery.set_default()
    celery.loader.init_worker()
    celery.finalize()
