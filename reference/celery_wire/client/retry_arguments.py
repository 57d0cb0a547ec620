"""The arguments of a retry that is given new ones."""

from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from msgspec import structs

from celery_wire.protocol.task import TaskMessage


def with_arguments(
    task: TaskMessage,
    signature: Signature,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
) -> TaskMessage:
    """A new argument replaces an old one, whichever of them is given by position."""
    kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    names = [p.name for p in signature.parameters.values() if p.kind in kinds]
    if args is None:
        given = dict(kwargs or {})
        args = [given.pop(name, old) for name, old in zip(names, task.args, strict=False)]
        args, kwargs = [*args, *task.args[len(names) :]], given
    elif kwargs is None:
        kwargs = {k: v for k, v in task.kwargs.items() if k not in names[: len(args)]}
    kwargs = _required_arguments(task, signature, names, len(args)) | dict(kwargs or {})
    shown = {} if task.hides_arguments else {"argsrepr": None, "kwargsrepr": None}
    return structs.replace(task, args=list(args), kwargs=kwargs, **shown)


def _required_arguments(
    task: TaskMessage, signature: Signature, names: list[str], given: int
) -> dict[str, Any]:
    """The old value of each parameter with no default, past the `given` positional ones."""
    old = dict(zip(names, task.args, strict=False)) | task.kwargs
    return {
        name: old[name]
        for name, parameter in signature.parameters.items()
        if name in old
        and name not in names[:given]
        and parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
