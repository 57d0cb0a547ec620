"""Both sides mean the same by an ETA, an expiry and a time limit."""

from datetime import datetime, timedelta, timezone

from celery_conform.against.pair import Pair, expect
from celery_conform.against.planning import case
from celery_conform.against.probe import Task
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.wire.messages import from_now

# One zone on each side of UTC: a lost offset makes a task early in one, and late in the other.
INDIA, CALIFORNIA = timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))
# A library may drop the fraction of a second from a time.
ROUNDING = timedelta(seconds=1)


def _runs_no_sooner(pair: Pair, task: Task, due: datetime) -> None:
    run = pair.runs(task)
    early = due - run.call.at
    expect(
        early < ROUNDING,
        f"{task.sender} sent {task.label}, but {run.worker} ran it "
        f"{early.total_seconds():.1f} s too early",
    )


@case(producer=["eta"], worker=["eta"])
def waits_for_an_eta(pair: Pair) -> None:
    due = from_now(2)
    tasks = [
        pair.send(label=f"the task with an ETA in {zone}", eta=due.astimezone(zone).isoformat())
        for zone in (INDIA, CALIFORNIA)
    ]
    for task in [*tasks, pair.send(label="the task with a countdown", countdown=2)]:
        _runs_no_sooner(pair, task, due)


@case(producer=["expires"], worker=["expires"])
def discards_only_what_has_expired(pair: Pair) -> None:
    past, future = from_now(-60).astimezone(INDIA), from_now(3600).astimezone(CALIFORNIA)
    expired = pair.send(label="the expired task", expires=past.isoformat())
    pair.runs(pair.send(label="the task that expires in an hour", expires=future.isoformat()))
    pair.runs_only(expired, 0)


@case(producer=["time-limits"], worker=["time-limits"])
def tells_a_task_of_its_soft_time_limit(pair: Pair) -> None:
    task = pair.send(HOLD, returns(None), soft_time_limit=2, time_limit=3600)
    worker = pair.runs(task).worker
    pair.until(
        lambda: any(run.call.report.get("soft_time_limit") for run in task.runs),
        f"{task.sender} sent a task with a soft time limit of 2 s and a hard one of an hour, "
        f"but {worker} did not tell the task of its soft limit",
    )
