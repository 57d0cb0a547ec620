"""How long the dashboard's pages take beside a large backlog: `python -m benchmarks.dashboard`."""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import psutil
import redis

from celery_conform import servers
from celery_wire import App
from tests.support import failures
from tests.support.dashboard import Client, keys_in
from tests.support.project import OURS, Project

_FAILURES = 10_000
_BATCH = 1000
_FIRST_ID = "0" * 36
# Longer than the time between two polls, so that no timed request finds the last one's answer.
_PAUSE = 3.5


@click.command()
@click.option("--tasks", default=1_000_000, show_default=True)
def main(tasks: int) -> None:
    with (
        servers.start("redis", "local") as server,
        server.isolated() as url,
        tempfile.TemporaryDirectory() as folder,
        closing(Project(Path(folder))) as project,
    ):
        _fill(url, tasks)
        dashboard = project.start(OURS, "-b", url, "dashboard", "--port", "0")
        dashboard.wait_for_log("\n")
        address, _, query = dashboard.log.split()[1].rpartition("/")
        client = Client(address)
        client.get(f"/{query}")
        client.wait_for_metrics(queue_ready=tasks, queue_failed=_FAILURES)
        _time_pages(client, tasks)
        _time_changes(client)
        print(f"Memory: {psutil.Process(dashboard.pid).memory_info().rss / 2**20:.0f} MiB")


def _fill(url: str, tasks: int) -> None:
    with App(broker=url) as app, redis.from_url(url) as client:
        app.send_task("mail.send", ["receipt", 7], task_id=_FIRST_ID)
        envelope = client.execute_command("RPOP", "celery")
        for first in range(0, tasks, _BATCH):
            ids = (b"%036d" % number for number in range(first, min(first + _BATCH, tasks)))
            client.lpush("celery", *(envelope.replace(_FIRST_ID.encode(), each) for each in ids))
        traceback = '  File "billing.py", line 12, in charge\n    gateway.post(order)\n' * 15
        for first in range(0, _FAILURES, _BATCH):
            causes = [f"GatewayTimeout({number})" for number in range(first, first + _BATCH)]
            failures.keep(app, causes, f"billing.charge{first // _BATCH}", traceback=traceback)


def _time_pages(client: Client, tasks: int) -> None:
    print(f"{_seconds(partial(client.get, '/tasks/failed')):6.3f} s  /tasks/failed, the first time")
    middle = tasks // 2
    # The number makes each search a new one.
    paths = [
        "/",
        "/metrics",
        "/tasks/waiting",
        f"/tasks/waiting?start={middle}",
        "/tasks/waiting?q=absent{}",
        f"/task?id={middle:036d}&state=waiting&queue=celery&near={middle // 10}{{}}",
        "/tasks/failed",
        "/tasks/failed?q=timeout+charge{}",
    ]
    times: dict[str, list[float]] = {path: [] for path in paths}
    for number in range(5):
        time.sleep(_PAUSE)
        for path in paths:
            times[path].append(_seconds(partial(client.get, path.format(number))))
    for path, seconds in times.items():
        print(f"{statistics.median(seconds):6.3f} s  {path}")


def _time_changes(client: Client) -> None:
    first = keys_in(client.get("/tasks/waiting"))[:1]
    changes = {
        "drop the first waiting task": partial(
            client.change, "/changes?action=drop&state=waiting", first
        ),
        "retry every failure": partial(
            client.change, "/changes?action=retry&state=failed&scope=all"
        ),
        "count what matches among all waiting tasks": partial(
            client.propose, "/changes?action=drop&state=waiting&scope=all&q=charge1"
        ),
    }
    for name, change in changes.items():
        print(f"{_seconds(change):6.3f} s  {name}")


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
