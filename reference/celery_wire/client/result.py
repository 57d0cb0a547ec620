"""The results of tasks and groups, as their callers see them."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Generic, Literal, TypeVar, Unpack, overload

from celery_wire.client.base_app import BaseApp
from celery_wire.client.control import Control, Options, Replies
from celery_wire.client.waiting import wait_for_result
from celery_wire.contexts import contextmanager
from celery_wire.deadline import Deadline
from celery_wire.left_out import left_out
from celery_wire.protocol import results
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.results import Result
from celery_wire.protocol.times import Duration
from celery_wire.protocol.workflows.chords import Saved, read_saved

R = TypeVar("R")

_may_wait_in_a_task = ContextVar("may_wait_in_a_task", default=False)


@contextmanager
def allow_join_result() -> Iterator[None]:
    """Within the block a task may call `get`. Only do so for a task that other workers run."""
    token = _may_wait_in_a_task.set(True)
    try:
        yield
    finally:
        _may_wait_in_a_task.reset(token)


def _refuse_inside_a_task(app: BaseApp) -> None:
    if (request := app.current_worker_request) and not _may_wait_in_a_task.get():
        raise RuntimeError(
            f"{request.task} waits for a result, which deadlocks once every process does so. "
            "Use a chain, a chord or self.replace, or else `with allow_join_result():`"
        )


@left_out(
    wait="use get()",
    collect="use get(), and children",
    then="await aget(), or link a callback",
    as_tuple="keep the id, and use app.AsyncResult(id)",
    date_done="return the time from the task, or follow its events",
)
class AsyncResult(Generic[R]):
    """A task's result, which may not exist yet. It is read from the backend when asked for."""

    def __init__(
        self,
        app: BaseApp,
        task_id: str,
        ignored: bool = False,
        parent: "AsyncResult[Any] | GroupResult | None" = None,
        task_name: str | None = None,
    ) -> None:
        self.parent = parent
        """In a workflow, the result of the step before this one."""
        self.app = app
        self.id = task_id
        """The task's id."""
        self.ignored = ignored
        self._task_name = task_name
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
    def get(self, timeout: Duration | None = None, propagate: Literal[True] = True) -> R: ...
    @overload
    def get(self, timeout: Duration | None = None, propagate: bool = True) -> R | Exception: ...
    def get(self, timeout: Duration | None = None, propagate: bool = True) -> Any:
        """Wait for the task to end, and return its value (RESULT-012, RESULT-025).

        If it failed or was revoked, raise its exception (RESULT-013), or without `propagate` return
        the exception. Raises TimeoutError after `timeout` seconds.
        """
        if self.ignored:
            return None
        _refuse_inside_a_task(self.app)
        result = self._success or wait_for_result(self.app.require_backend(), self.id, timeout)
        return self._outcome(result, propagate)

    @overload
    async def aget(self, timeout: Duration | None = None, propagate: Literal[True] = True) -> R: ...
    @overload
    async def aget(
        self, timeout: Duration | None = None, propagate: bool = True
    ) -> R | Exception: ...
    async def aget(self, timeout: Duration | None = None, propagate: bool = True) -> Any:
        """`get`, without blocking the event loop. All waiters of a loop share one subscription."""
        from celery_wire.client.waiters import wait_for_results

        if self.ignored:
            return None
        _refuse_inside_a_task(self.app)
        (result,) = (
            [self._success]
            if self._success
            else await wait_for_results(self.app, [self.id], timeout)
        )
        return self._outcome(result, propagate)

    def _outcome(self, result: Result, propagate: bool) -> Any:
        if self._remember(result).status == results.SUCCESS:
            return self._value(result)
        error = read_exception(result.value)
        if not propagate:
            return error
        if result.traceback:  # As `add_note` does, which a frozen dataclass would refuse.
            vars(error)["__notes__"] = [f"\nOn the worker:\n{result.traceback}"]
        raise error

    def _value(self, result: Result) -> Any:
        task = self.app.tasks.get(self._task_name or "")
        is_returned = result.status == results.SUCCESS
        return task.annotations.value(result.value) if task and is_returned else result.value

    @property
    def task_id(self) -> str:
        """The same as `id`."""
        return self.id

    @property
    def state(self) -> str:
        """The task's state, such as SUCCESS. A task with no stored state is PENDING."""
        return self._read().status

    status = state
    """The same as `state`."""

    @property
    def result(self) -> Any:
        """The task's value, its exception, or the `meta` of its latest `update_state`."""
        result = self._read()
        failed = result.status in results.EXCEPTION_STATES
        return read_exception(result.value) if failed else self._value(result)

    info = result
    """The same as `result`."""

    @property
    def traceback(self) -> str | None:
        """The traceback from the worker as text, if the task raised an exception."""
        return self._read().traceback

    @property
    def children(self) -> "list[AsyncResult[Any] | GroupResult]":
        """The tasks that this one sent."""
        return [from_saved(self.app, read_saved(child)) for child in self._read().children]

    def ready(self) -> bool:
        """Whether the task has ended: it succeeded, failed or was revoked."""
        return self._read().ready

    def successful(self) -> bool:
        """Whether the state is SUCCESS."""
        return self.state == results.SUCCESS

    def failed(self) -> bool:
        """Whether the state is FAILURE."""
        return self.state == results.FAILURE

    def forget(self) -> None:
        """Delete the stored result, and those of the steps before it (RESULT-018)."""
        _forget(self)

    def revoke(
        self, terminate: bool = False, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        """Keep the task from starting. With `terminate`, also stop it if it is running."""
        return Control(self.app).revoke(self.id, terminate, signal, **options)

    @staticmethod
    def read_many(tasks: "Sequence[AsyncResult[Any]]") -> list[Result]:
        """Read the states of several tasks with one call to the backend."""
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
        # Only SUCCESS is cached. Any other state can change: a failed task can be replayed.
        if result.status == results.SUCCESS:
            self._success = result
        return result


@left_out(
    restore="use app.restore_group(id)", join_native="use get()", iter_native="iterate over it"
)
class GroupResult:
    """The results of a group's members, in the group's order."""

    def __init__(
        self,
        app: BaseApp,
        group_id: str,
        members: Sequence["AsyncResult[Any] | GroupResult"],
        parent: "AsyncResult[Any] | GroupResult | None" = None,
    ) -> None:
        self.app = app
        self.id = group_id
        """The group's id."""
        self.results = list(members)
        """The result of each member, in order."""
        self.parent = parent
        """In a workflow, the result of the step before this one."""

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

    def get(self, timeout: Duration | None = None, propagate: bool = True) -> list[Any]:
        """Wait for every member, and return their values in order (FLOW-020).

        A member that failed or was revoked raises its exception (FLOW-021), unless `propagate` is
        false. `timeout` is for all members together.
        """
        deadline = Deadline(timeout)
        self._states()  # One request caches the results of all members that have succeeded.
        return [member.get(deadline.remaining, propagate) for member in self.results]

    join = get
    """The same as `get`."""

    async def aget(self, timeout: Duration | None = None, propagate: bool = True) -> list[Any]:
        """`get`, without blocking the event loop."""
        from celery_wire.client.waiters import wait_for_results

        _refuse_inside_a_task(self.app)
        waiting = [task.id for task in self._leaves() if not (task._success or task.ignored)]
        found = await wait_for_results(self.app, waiting, timeout, stops_at_failure=propagate)
        return self._outcomes(dict(zip(waiting, found, strict=False)), propagate)

    def _outcomes(self, ended: dict[str, Result], propagate: bool) -> list[Any]:
        def outcome(member: AsyncResult[Any] | GroupResult) -> Any:
            if isinstance(member, GroupResult):
                return member._outcomes(ended, propagate)
            if member.ignored:
                return None
            return member._outcome(member._success or ended[member.id], propagate)

        return list(map(outcome, self.results))

    def ready(self) -> bool:
        """Whether every member has ended."""
        return results.READY_STATES.issuperset(self._states())

    def successful(self) -> bool:
        """Whether every member has succeeded."""
        return all(state == results.SUCCESS for state in self._states())

    def failed(self) -> bool:
        """Whether any member has failed."""
        return results.FAILURE in self._states()

    def completed_count(self) -> int:
        """The number of tasks that have succeeded, those of inner groups included."""
        return self._states().count(results.SUCCESS)

    def revoke(
        self, terminate: bool = False, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        """Revoke every task of every member, the earlier steps of chains included."""
        ids = [task.id for member in self for task in _tasks_within(member)]
        return Control(self.app).revoke(ids, terminate, signal, **options)

    def forget(self) -> None:
        """Delete the stored result of every member, and those of the steps before them."""
        _forget(self)

    def save(self) -> None:
        """Store the members' ids, so that `app.restore_group(id)` finds the group (FLOW-019)."""
        self.app.require_chords().save_group(_as_saved(self))

    def delete(self) -> None:
        """Delete what `save` stored. The members' results stay."""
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


def _tasks_within(result: AsyncResult[Any] | GroupResult) -> Iterator[AsyncResult[Any]]:
    """Every task of it, with the steps before it."""
    step: AsyncResult[Any] | GroupResult | None = result
    while step:
        if isinstance(step, GroupResult):
            yield from (task for member in step for task in _tasks_within(member))
        else:
            yield step
        step = step.parent


def _forget(result: AsyncResult[Any] | GroupResult) -> None:
    for task in _tasks_within(result):
        task._success = None
        task.app.require_backend().forget(task.id)
