"""Chooses the build of a broker to start: the default, or one named in the environment."""

import os
import re
from dataclasses import dataclass

from celery_conform.servers.base import Broker, ServerError

VERSIONS: dict[Broker, str] = {"redis": "8.8.0", "rabbitmq": "4.2.5"}
_FLAVOURS: dict[Broker, tuple[str, ...]] = {"redis": ("redis", "valkey"), "rabbitmq": ("rabbitmq",)}


@dataclass(frozen=True)
class Build:
    """A broker product, such as Redis or Valkey, at one version."""

    flavour: str
    version: str

    @property
    def program(self) -> str:
        """Also the name of its package on conda-forge."""
        return f"{self.flavour}-server"

    @property
    def image(self) -> str:
        repository = "valkey/valkey" if self.flavour == "valkey" else self.flavour
        return f"{repository}:{self.version}"


def chosen(broker: Broker) -> Build:
    variable = f"CELERY_CONFORM_{broker.upper()}_BUILD"
    text = os.environ.get(variable) or f"{broker}-{VERSIONS[broker]}"
    flavour, _, version = text.partition("-")
    if flavour not in _FLAVOURS[broker] or not re.fullmatch(r"\d+\.\d+\.\d+", version):
        forms = " or ".join(f"{name}-X.Y.Z" for name in _FLAVOURS[broker])
        raise ServerError(f"{variable} is {text!r}, but has to be {forms}")
    return Build(flavour, version)
