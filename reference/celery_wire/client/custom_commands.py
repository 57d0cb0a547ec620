"""Control and inspect commands that an application defines."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

import msgspec
from msgspec import Struct

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control.commands import CONTROL, INSPECT

F = TypeVar("F", bound=Callable[..., Any])


class CustomCommand(Struct, frozen=True):
    """A function that is registered as a control or inspect command."""

    kind: Literal["control", "inspect"]
    function: Callable[..., Any]
    # Made from the function's parameters, so its annotations check what callers send.
    arguments: type[Struct]

    @classmethod
    def of(
        cls, kind: Literal["control", "inspect"], name: str, function: Callable[..., Any]
    ) -> "CustomCommand":
        """Raises ConfigurationError if the name is built in, or the function has no parameter."""
        if name in CONTROL or name in INSPECT:
            raise ConfigurationError(f"{name!r} is a built-in command: choose another name")
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        if not parameters:
            raise ConfigurationError(f"command {name!r} must take the worker as first argument")
        fields = [
            (
                each.name,
                Any if each.annotation is each.empty else each.annotation,
                msgspec.NODEFAULT if each.default is each.empty else each.default,
            )
            for each in parameters[1:]
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        return cls(kind, function, msgspec.defstruct(name, fields, kw_only=True))


class CommandRegistrar(Struct, frozen=True):
    """The decorators `app.control_command` and `app.inspect_command`."""

    kind: Literal["control", "inspect"]
    commands: dict[str, CustomCommand]

    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, /, *, name: str | None = None) -> Callable[[F], F]: ...
    def __call__(self, function: F | None = None, /, *, name: str | None = None) -> Any:
        def register(function: F) -> F:
            command = name or function.__name__
            self.commands[command] = CustomCommand.of(self.kind, command, function)
            return function

        return register(function) if function else register
