"""Reading settings from a module, a class or a mapping."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from celery_wire.errors import ConfigurationError
from celery_wire.left_out import SETTINGS
from celery_wire.settings import Settings

# Any other name in a module is taken to be one of its own variables.
_PREFIXES = "accept_", "beat_", "broker_", "result_", "task_", "worker_"


def settings_of(source: object, namespace: str | None) -> dict[str, Any]:
    """With a namespace such as CELERY, the setting `broker_url` is `CELERY_BROKER_URL`."""
    if isinstance(source, str):
        source = pkgutil.resolve_name(source)
    if isinstance(source, Mapping):
        values = {str(name): value for name, value in source.items()}
    else:
        values = {name: getattr(source, name) for name in dir(source) if not name.startswith("_")}
        values = {k: v for k, v in values.items() if _is_setting(k, v)}
    if namespace:
        prefix = namespace.lower().removesuffix("_") + "_"
        lowered = ((name.lower(), value) for name, value in values.items())
        return {k.removeprefix(prefix): v for k, v in lowered if k.startswith(prefix)}
    for name in values:
        if name.startswith(("CELERY_", "CELERYD_", "CELERYBEAT_")) or name == "BROKER_URL":
            raise ConfigurationError(
                f'{name} would be ignored: write settings in lower case, or pass namespace="CELERY"'
            )
    if isinstance(source, Mapping):
        return values
    known = {*Settings.__struct_fields__, *SETTINGS}
    return {k: v for k, v in values.items() if k in known or k.startswith(_PREFIXES)}


def _is_setting(name: str, value: object) -> bool:
    """Not an import or a helper, such as `from django.utils import timezone`."""
    is_code = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
    return not is_code or name.isupper() or name in ("task_routes", "task_annotations")
