"""Signatures, and the chains, groups and chords that are made of them."""

import copy
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack

from celery_wire.client.base_app import BaseApp
from celery_wire.client.publishing import plain_options, plan_workflow, send_workflow
from celery_wire.client.result import AsyncResult, GroupResult
from celery_wire.client.waiting import in_thread
from celery_wire.errors import ConfigurationError, EncodeError
from celery_wire.left_out import NO_WORKFLOWS
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.options import SendOptions
from celery_wire.protocol.task import SignatureFields
from celery_wire.protocol.workflows import steps
from celery_wire.settings import check_names

Signatures: TypeAlias = "Signature | Iterable[Signature]"


@contextmanager
def _refusing_too_deep() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise EncodeError("this workflow is nested too deeply to be sent") from None


class Signature:
    """A call that has not been sent yet. `task.s(...)` makes one."""

    def __init__(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        immutable: bool = False,
        app: BaseApp | None = None,
    ) -> None:
        self.task = task
        """The task's name."""
        self.args = _arguments(args)
        """The positional arguments so far."""
        self.kwargs = dict(kwargs or {})
        """The keyword arguments so far."""
        self.options = dict(options or {})
        """The send options."""
        self.immutable = immutable
        """Whether it ignores the previous step's result."""
        self._app = app

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"{self.task}({', '.join(arguments)})"

    def __or__(self, other: "Signature") -> "chain":
        if not isinstance(other, Signature):
            return NotImplemented
        # A plain chain is extended rather than nested, or `a | b | c ...` would nest as deep as it
        # is long.
        has_own = self.options or self.args or self.kwargs or self.immutable
        *earlier, last = (isinstance(self, chain) and not has_own and self.parts) or [self]
        # A chain would skip an empty group, but `group | body` is a chord however many it has.
        if isinstance(last, group) and not last.parts and not isinstance(other, group):
            return chain([*earlier, chord(last, other)])
        return chain([*earlier, last, other])

    @property
    def parts(self) -> list["Signature"]:
        """The signatures directly inside this one. A single task has none."""
        return []

    @property
    def app(self) -> BaseApp:
        """The app that sends it: its own, or else that of the first part that has one."""
        if found := next((each._app for each in self._walk() if each._app), None):
            return found
        raise ConfigurationError("this workflow holds no task, so give it an app with app=")

    @property
    def id(self) -> str | None:
        """The task id, if one was set or `freeze` has chosen one."""
        return self.options.get("task_id")

    def set(self, immutable: bool | None = None, **options: Unpack[SendOptions]) -> Self:
        """Change its send options in place, and return it."""
        check_names("send option", options, SendOptions.__annotations__)
        self.immutable = self.immutable if immutable is None else immutable
        self.options.update(options)
        return self

    def clone(self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Self:
        """A copy, with `args` in front of its own unless it is immutable (FLOW-001)."""
        cloned = copy.copy(self)
        cloned.options = dict(self.options)
        if not self.immutable:
            cloned.args, cloned.kwargs = (
                _arguments(args) + self.args,
                {**self.kwargs, **(kwargs or {})},
            )
        return cloned

    def link(self, callback: "Signature") -> "Signature":
        """Add a callback, which gets the result if the task succeeds. Returns the callback."""
        self.options["link"] = [*self._linked("link"), callback]
        return callback

    def link_error(self, errback: "Signature") -> "Signature":
        """Add an errback, which gets the task's id if the task fails. Returns the errback."""
        self.options["link_error"] = [*self._linked("link_error"), errback]
        return errback

    def on_error(self, errback: "Signature") -> Self:
        """Add an errback as `link_error` does, but return this signature."""
        self.link_error(errback)
        return self

    @_refusing_too_deep()
    def stamp(self, **stamps: Any) -> Self:
        """Stamp every task in it, and their callbacks (FLOW-042).

        `revoke_by_stamped_headers` finds tasks by their stamps.
        """
        if taken := sorted(
            stamps.keys() & {*SendOptions.__annotations__, *steps.MEMBERSHIP, "chain"}
        ):
            raise ConfigurationError(f"{taken[0]!r} is an option, so it cannot name a stamp")
        for each in self._walk():
            names = {*each.options.get("stamped_headers", ()), *stamps}
            each.options |= {**stamps, "stamped_headers": sorted(names)}
            for option in ("link", "link_error"):
                if linked := each._linked(option):
                    each.options[option] = [s.clone().stamp(**stamps) for s in linked]
        return self

    @_refusing_too_deep()
    def freeze(self) -> AsyncResult[Any]:
        """Fix the ids now, and return the result that sending will give."""
        for each in self._walk():
            if not isinstance(each, chain | chord):
                each.options["task_id"] = each.id or str(uuid.uuid4())
        return plan_workflow(self.app, self.__json__()).result  # type: ignore[return-value]

    def delay(self, *args: Any, **kwargs: Any) -> AsyncResult[Any]:
        """Send it, with `args` in front of its own arguments."""
        return self.apply_async(args, kwargs)

    @_refusing_too_deep()
    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """Send it with options. A workflow that ends in a group returns a GroupResult."""
        signature = self.clone(args or (), kwargs)
        for option in ("link", "link_error"):
            if option in options:
                options[option] = [*signature._linked(option), *listed(options[option] or [])]
        return send_workflow(self.app, signature.set(**options).__json__())  # type: ignore[return-value]

    async def adelay(self, *args: Any, **kwargs: Any) -> AsyncResult[Any]:
        """`delay`, without blocking the event loop."""
        return await in_thread(self.apply_async, args, kwargs)

    async def aapply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """`apply_async`, without blocking the event loop."""
        return await in_thread(self.apply_async, args, kwargs, **options)

    def apply(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        throw: bool = False,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """Run one task here and now, as `Task.apply` does."""
        if self.task not in self.app.tasks:
            raise ConfigurationError(NO_WORKFLOWS)
        called = self.clone(args or (), kwargs).set(**options)
        known = {k: v for k, v in called.options.items() if k in SendOptions.__annotations__}
        return self.app.tasks[self.task].apply(called.args, called.kwargs, throw, **known)  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run one task here and now. Calling a workflow sends it."""
        called = self.clone(args, kwargs)
        return self.app.tasks[self.task](*called.args, **called.kwargs)

    def __json__(self) -> SignatureFields:
        """The signature as it is on the wire, so that it can be a task's argument."""
        options = plain_options(self.options)
        node = steps.TaskNode(
            self.task, list(self.args), self._wire_kwargs(), options, self.immutable
        )
        return steps.write_call(node)

    def _wire_kwargs(self) -> dict[str, Any]:
        return self.kwargs

    def _linked(self, option: str) -> list["Signature"]:
        return listed(self.options.get(option) or [])

    def _walk(self) -> Iterator["Signature"]:
        yield self
        for part in self.parts:
            yield from part._walk()


class _Composite(Signature):
    """A signature that is made of others. It holds copies, so a part can be used in many places."""

    def __init__(
        self, *parts: Signatures, app: BaseApp | None = None, **options: Unpack[SendOptions]
    ) -> None:
        super().__init__(f"celery.{type(self).__name__}", app=app)
        given = parts[0] if len(parts) == 1 and isinstance(parts[0], Iterable) else parts
        checked = [_checked(part) for part in given]
        with _refusing_too_deep():
            self.tasks = [part.clone() for part in checked]
        self.set(**options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.tasks))})"

    @property
    def parts(self) -> list[Signature]:
        return self.tasks

    def clone(self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Self:
        cloned = super().clone(args, kwargs)
        cloned.tasks = [part.clone() for part in self.tasks]
        return cloned

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.apply_async(args, kwargs)

    def __json__(self) -> SignatureFields:
        return super().__json__() | {"subtask_type": type(self).__name__}

    def _wire_kwargs(self) -> dict[str, Any]:
        return {"tasks": [part.__json__() for part in self.tasks], "kwargs": self.kwargs}


class chain(_Composite):
    """Steps that run one after the other. Each gets the previous result as its first argument."""


class group(_Composite):
    """Members that run in parallel. Its result is the list of their results."""

    if TYPE_CHECKING:

        def delay(self, *args: Any, **kwargs: Any) -> GroupResult:  # type: ignore[override]
            """Send every member, with `args` in front of its own arguments."""

        async def adelay(self, *args: Any, **kwargs: Any) -> GroupResult:  # type: ignore[override]
            """`delay`, without blocking the event loop."""

        def apply_async(  # type: ignore[override]
            self,
            args: Sequence[Any] | None = None,
            kwargs: Mapping[str, Any] | None = None,
            **options: Unpack[SendOptions],
        ) -> GroupResult:
            """Send every member, with these options."""

        async def aapply_async(  # type: ignore[override]
            self,
            args: Sequence[Any] | None = None,
            kwargs: Mapping[str, Any] | None = None,
            **options: Unpack[SendOptions],
        ) -> GroupResult:
            """`apply_async`, without blocking the event loop."""


class chord(_Composite):
    """A group, the header, and then a body that gets the list of its results."""

    def __init__(
        self,
        header: Signatures,
        body: Signature | None = None,
        app: BaseApp | None = None,
        **options: Unpack[SendOptions],
    ) -> None:
        members = header if isinstance(header, group) else group(header)
        super().__init__([members] if body is None else [members, body], app=app, **options)

    def __call__(self, body: Signature | None = None, /, **options: Any) -> Any:
        """Send the chord. `chord(header)(body)` gives it its body first."""
        whole = self.clone()
        if body is not None:
            whole.tasks[1:] = [_checked(body)]
        return whole.apply_async(**options)

    def _wire_kwargs(self) -> dict[str, Any]:
        if len(self.tasks) < 2:
            raise ConfigurationError("a chord needs a body: chord(header, body)")
        header, body = (part.__json__() for part in self.tasks)
        return {"header": header, "body": body, "kwargs": self.kwargs}


def read_signature(fields: Mapping[str, Any], app: BaseApp) -> Signature:
    """Make a signature from its wire form, which `Signature.__json__` writes."""
    kwargs, options = dict(fields.get("kwargs") or {}), dict(fields.get("options") or {})

    def read_all(signatures: Any) -> list[Signature]:
        return [read_signature(each, app) for each in listed(signatures or [])]

    signature: Signature
    match fields.get("subtask_type"):
        case "chain":
            signature = chain(read_all(kwargs["tasks"]), app=app)
        case "group":
            signature = group(read_all(kwargs["tasks"]), app=app)
        case "chord":
            header = read_all(kwargs["header"])
            members = header[0] if isinstance(kwargs["header"], Mapping) else header
            signature = chord(members, read_signature(kwargs["body"], app), app=app)
        case _:
            signature = Signature(fields["task"], (), kwargs, app=app)
    if isinstance(signature, _Composite):
        signature.kwargs = dict(kwargs.get("kwargs") or {})
    signature.args, signature.immutable = (
        tuple(fields.get("args") or ()),
        bool(fields.get("immutable")),
    )
    signature.options = options | {
        k: read_all(options[k]) for k in ("link", "link_error") if k in options
    }
    return signature


def _arguments(args: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}")
    return tuple(args)


def _checked(part: object) -> Signature:
    if not isinstance(part, Signature):
        raise TypeError(f"a workflow is made of signatures, such as task.s(), not {part!r}")
    return part
