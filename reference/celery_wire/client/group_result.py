"""The results of a group."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from celery_wire.client.control import Options, Replies
from celery_wire.client.result import AsyncResult
from celery_wire.client.waiting import in_thread, until_ready
from celery_wire.protocol import results
from celery_wire.protocol.workflows.chords import Saved

if TYPE_CHECKING:
    from celery_wire.client.app import App


class GroupResult:
    def __init__(
        self,
        app: "App",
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
        deadline = None if timeout is None else time.monotonic() + timeout
        self._states()
        return [
            member.get(None if deadline is None else max(deadline - time.monotonic(), 0), propagate)
            for member in self.results
        ]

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
        return self.app.control.revoke(list(_ids_within(self)), terminate, signal, **options)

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
