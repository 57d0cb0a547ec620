"""Importing the modules that define an app's tasks."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable

from celery_wire.errors import ConfigurationError

Packages = Iterable[str] | Callable[[], Iterable[str]]


def import_included(name: str) -> None:
    """An error inside the module is raised with its own traceback."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigurationError(f"tasks are to be found in {name}, which is no module") from None


def discover(packages: Packages, related_name: str) -> None:
    """Import each package, and its module of that name if it has one."""
    for package in packages() if callable(packages) else packages:
        import_included(package)
        is_package = hasattr(importlib.import_module(package), "__path__")
        if is_package and importlib.util.find_spec(f"{package}.{related_name}"):
            importlib.import_module(f"{package}.{related_name}")
