"""A task's result, as its caller sees it."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar, Unpack, overload

from celery_wire.client.base_app import BaseApp
from celery_wire.client.control import Control, Options, Replies
from celery_wire.client.waiting import in_thread, until_ready, wait_for_result
from celery_wire.deadline import Deadline
from celery_wire.protocol import results
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.results import Result
from celery_wire.protocol.workflows.chords import Saved, read_saved

R = TypeVar("R")


class AsyncResult(Generic[R]):
    def __init__(
        self,
        app: BaseApp,
        task_id: str,
        ignored: bool = False,
        parent: "AsyncResult[Any] | GroupResult | None" = None,
    ) -> None:
        # In a workflow, the step before this one.
        self.parent = parent
        self.app = app
        self.id = task_id
        self.ignored = ignored
        self._success: Result | None = None

    def __repr__(self) -> str:
        return f"<AsyncResult: {self.id}>"

    def __str__(self) -> str:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsyncResult) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @overload
    def get(self, timeout: float | None = None, propagate: Literal[True] = True) -> R: ...
    @overload
    def get(self, timeout: float | None = None, propagate: bool = True) -> R | Exception: ...
    def get(self, timeout: float | None = None, propagate: bool = True) -> Any:
        """Wait for the task's value, or raise its exception, or TimeoutError."""
        if self.ignored:
            return None
        result = self._remember(
            self._success or wait_for_result(self.app.require_backend(), self.id, timeout)
        )
        if result.status == results.SUCCESS:
            return result.value
        error = read_exception(result.value)
        if not propagate:
            return error
        if result.traceback:
            error.add_note(f"\nOn the worker:\n{result.traceback}")
        raise error

    async def aget(self, timeout: float | None = None) -> R:
        """`get`, without blocking the event loop."""
        if not self.ignored:
            await until_ready(self.ready, timeout)
        return await in_thread(self.get, 0)

    @property
    def task_id(self) -> str:
        return self.id

    @property
    def state(self) -> str:
        """PENDING also stands for a task that nobody knows of."""
        return self._read().status

    status = state

    @property
    def result(self) -> Any:
        """The value, the exception, or what the task last said of its progress."""
        result = self._read()
        failed = result.status in results.EXCEPTION_STATES
        return read_exception(result.value) if failed else result.value

    info = result

    @property
    def traceback(self) -> str | None:
        return self._read().traceback

    @property
    def children(self) -> "list[AsyncResult[Any] | GroupResult]":
        """The tasks that this one sent."""
        return [from_saved(self.app, read_saved(child)) for child in self._read().children]

    def ready(self) -> bool:
        return self._read().ready

    def successful(self) -> bool:
        return self.state == results.SUCCESS

    def failed(self) -> bool:
        return self.state == results.FAILURE

    def forget(self) -> None:
        self._success = None
        self.app.require_backend().forget(self.id)

    def revoke(
        self, terminate: bool = False, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        return Control(self.app).revoke(self.id, terminate, signal, **options)

    @staticmethod
    def read_many(tasks: "Sequence[AsyncResult[Any]]") -> list[Result]:
        """One look at the backend for all of them."""
        unknown = [task for task in tasks if not task._success and not task.ignored]
        ids = [task.id for task in unknown]
        found = unknown[0].app.require_backend().read_many(ids) if unknown else []
        fresh = {
            task.id: task._remember(result) for task, result in zip(unknown, found, strict=True)
        }
        return [task._success or fresh.get(task.id) or Result(task.id) for task in tasks]

    def _read(self) -> Result:
        return self._remember(self._success or self.app.require_backend().read(self.id))

    def _remember(self, result: Result) -> Result:
        # No other state is certain to last: a task that failed can be replayed.
        if result.status == results.SUCCESS:
            self._success = result
        return result


class GroupResult:
    def __init__(
        self,
        app: BaseApp,
        group_id: str,
        members: Sequence["AsyncResult[Any] | GroupResult"],
        parent: "AsyncResult[Any] | GroupResult | None" = None,
    ) -> None:
        self.app = app
        self.id = group_id
        self.results = list(members)
        self.parent = parent

    def __repr__(self) -> str:
        return f"<GroupResult: {self.id}, {len(self)} members>"

    def __len__(self) -> int:
        return len(self.results)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["AsyncResult[Any] | GroupResult"]:
        return iter(self.results)

    def __getitem__(self, index: int) -> "AsyncResult[Any] | GroupResult":
        return self.results[index]

    def get(self, timeout: float | None = None, propagate: bool = True) -> list[Any]:
        """The members' values, in their order. `timeout` is for all of them together."""
        deadline = Deadline(timeout)
        self._states()  # One request caches the results of all members that have succeeded.
        return [member.get(deadline.remaining, propagate) for member in self.results]

    join = get

    async def aget(self, timeout: float | None = None) -> list[Any]:
        await until_ready(self.ready, timeout)
        return await in_thread(self.get, 0)

    def ready(self) -> bool:
        return results.READY_STATES.issuperset(self._states())

    def successful(self) -> bool:
        return all(state == results.SUCCESS for state in self._states())

    def failed(self) -> bool:
        return results.FAILURE in self._states()

    def completed_count(self) -> int:
        return self._states().count(results.SUCCESS)

    def revoke(
        self, terminate: bool = False, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        """Revoke every task of every member, the earlier steps of chains included."""
        return Control(self.app).revoke(list(_ids_within(self)), terminate, signal, **options)

    def forget(self) -> None:
        for member in self.results:
            member.forget()

    def save(self) -> None:
        """Let any process find it again, with `app.restore_group(id)`."""
        self.app.require_chords().save_group(_as_saved(self))

    def delete(self) -> None:
        self.app.require_chords().forget_group(self.id)

    def _leaves(self) -> Iterator[AsyncResult[Any]]:
        for member in self.results:
            yield from member._leaves() if isinstance(member, GroupResult) else [member]

    def _states(self) -> list[str]:
        return [result.status for result in AsyncResult.read_many(list(self._leaves()))]


def from_saved(app: BaseApp, saved: Saved) -> AsyncResult[Any] | GroupResult:
    """The result object for an entry of a saved group, or of a task's `children`."""
    if saved.members is None:
        return AsyncResult(app, saved.id)
    return GroupResult(app, saved.id, [from_saved(app, member) for member in saved.members])


def _as_saved(result: AsyncResult[Any] | GroupResult) -> Saved:
    return Saved(
        result.id, [_as_saved(m) for m in result] if isinstance(result, GroupResult) else None
    )


def _ids_within(group: GroupResult) -> Iterator[str]:
    for member in group:
        step: AsyncResult[Any] | GroupResult | None = member
        while step:
            yield from _ids_within(step) if isinstance(step, GroupResult) else [step.id]
            step = step.parent
