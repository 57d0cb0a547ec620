"""Rebuilding a task's arguments and its value from plain data, by the function's annotations."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from types import GenericAlias
from typing import Any

import msgspec

from celery_wire.errors import ArgumentError, ConfigurationError, DecodeError
from celery_wire.protocol.models import has_alias_that_is_a_name, is_model, is_pydantic_model

Convert = Callable[[Any], Any]

_WRAPPED = "__supertype__", "__value__"


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 this would evaluate names that are imported only under TYPE_CHECKING."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Annotations:
    """They are evaluated at first use, when the task's module has been imported in full."""

    def __init__(
        self, function: Callable[..., Any], signature: inspect.Signature, validates: bool
    ) -> None:
        self._function = function
        self._signature = signature
        self._validates = validates

    def arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Raises ArgumentError, which names the argument and not its value."""
        if not (self._converters or self._validates):
            return args, kwargs
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(str(error)) from None
        for name in self._converters.keys() & bound.arguments.keys():
            # Many annotate a parameter whose default is None as if it could not be None.
            if not (bound.arguments[name] is self._signature.parameters[name].default is None):
                try:
                    bound.arguments[name] = self._converters[name](bound.arguments[name])
                except (ValueError, msgspec.ValidationError) as error:
                    cause = re.sub(
                        r"^(Invalid (?:enum )?value) .*?( - at `[^`]*`)?$", r"\1\2", str(error)
                    )
                    raise ArgumentError(f"the argument {name} is invalid: {cause}") from None
        return bound.args, bound.kwargs

    def value(self, value: Any) -> Any:
        try:
            return self._result_converter(value) if self._result_converter else value
        except (ValueError, msgspec.ValidationError) as error:
            raise DecodeError(f"the task's value does not fit its annotation: {error}") from None

    @cached_property
    def _converters(self) -> dict[str, Convert]:
        converters = {}
        for name, parameter in self._signature.parameters.items():
            kind = self._evaluated(parameter.annotation, name if self._validates else None)
            if kind is not Any and (self._validates or any(map(_is_rebuilt, _parts(kind)))):
                if parameter.kind is parameter.VAR_POSITIONAL:
                    kind = GenericAlias(tuple, (kind, ...))
                elif parameter.kind is parameter.VAR_KEYWORD:
                    kind = GenericAlias(dict, (str, kind))
                try:
                    converters[name] = _converter(kind)
                except (TypeError, NameError) as error:
                    if self._validates:
                        raise ConfigurationError(f"{name} cannot be validated: {error}") from None
        return converters

    @cached_property
    def _result_converter(self) -> Convert | None:
        kind = self._evaluated(self._signature.return_annotation, None)
        with suppress(TypeError, NameError):
            return _converter(kind) if any(map(_is_rebuilt, _parts(kind))) else None
        return None

    def _evaluated(self, annotation: Any, needed_for: str | None) -> Any:
        """One at a time, so that a name that is unknown at run time spoils no other."""
        if annotation is inspect.Parameter.empty:
            return Any

        def holder() -> None: ...

        holder.__annotations__ = {"it": annotation}
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, names, include_extras=True)["it"]
        except Exception as error:
            if needed_for:
                raise ConfigurationError(f"{needed_for} cannot be validated: {error}") from None
            return Any


def _is_rebuilt(kind: Any) -> bool:
    return is_model(kind) or _is_named_tuple(kind)


def _is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def _parts(kind: Any, outer: tuple[Any, ...] = ()) -> Iterator[Any]:
    """The types that an annotation is made of, also behind a NewType, an alias or a TypedDict."""
    if any(kind is each for each in outer):
        return
    yield typing.get_origin(kind) or kind
    inner = [*typing.get_args(kind)]
    with suppress(NameError):
        inner += [getattr(kind, name) for name in _WRAPPED if hasattr(kind, name)]
        inner += typing.get_type_hints(kind).values() if typing.is_typeddict(kind) else ()
    for each in inner:
        yield from _parts(each, (*outer, kind))


def _converter(kind: Any) -> Convert:
    """Raises TypeError if no value can be rebuilt, as for a union whose members look alike as JSON.

    Raises NameError if the annotation of a field cannot be evaluated.
    """
    if any(map(_needs_pydantic, _parts(kind))) and (convert := _pydantic_converter(kind)):
        return convert
    msgspec.json.Decoder(kind)
    return lambda value: msgspec.convert(value, kind, strict=False, dec_hook=_other_type)


def _needs_pydantic(part: Any) -> bool:
    """Pydantic's types, and the constraints that msgspec would silently ignore."""
    if type(part).__module__.partition(".")[0] in ("pydantic", "annotated_types"):
        return find_spec("pydantic") is not None
    return is_pydantic_model(part) or hasattr(part, "__get_pydantic_core_schema__")


def _pydantic_converter(kind: Any) -> Convert | None:
    """None if the type has a part that Pydantic does not know, such as a struct."""
    import pydantic

    # msgspec has written the bytes of a plain dataclass in base64. A model has a configuration of
    # its own, so Pydantic takes this one only for a type around it.
    around: Any = GenericAlias(list, (kind,))
    try:
        adapter: Any = pydantic.TypeAdapter(around, config={"val_json_bytes": "base64"})
        adapter.rebuild()  # Pydantic would otherwise report an unknown name only at first use.
    except pydantic.PydanticUserError:
        return None
    # We write a model by its fields' names, and Pydantic would prefer such an alias to the name.
    by_alias = not has_alias_that_is_a_name(adapter.core_schema)
    validate = partial(adapter.validate_python, strict=False, by_alias=by_alias, by_name=True)

    def convert(value: Any) -> Any:
        try:
            return validate([value])[0]
        except pydantic.ValidationError as error:  # Its own text quotes the values.
            causes = ((".".join(map(str, e["loc"][1:])), e["msg"]) for e in error.errors())
            raise ValueError("; ".join(": ".join(filter(None, c)) for c in causes)) from None

    return convert


def _other_type(kind: Any, value: Any) -> Any:
    """msgspec checks that what this returns is of that type."""
    if typing.get_origin(kind) is Iterable:
        return _converter(GenericAlias(list, typing.get_args(kind) or Any))(value)
    convert = _converter_of_field(kind) if _needs_pydantic(kind) else None
    return convert(value) if convert else value


_converter_of_field = lru_cache(1024)(_pydantic_converter)
