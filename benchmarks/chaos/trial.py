"""One run: a library's workers on a broker, from the first send to the final count."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import redis
from kombu.connection import Connection

from benchmarks.chaos import workload
from benchmarks.chaos.plan import draw_faults
from benchmarks.chaos.record import Kind, Record, Send
from benchmarks.chaos.workers import Workers
from benchmarks.scratch import scratch_project
from celery_conform import servers
from tests.support.journal import Journal
from tests.support.project import CELERY, OURS

SENDS_A_SECOND = 600
SENDERS = 8
# Longer than the reference may take to recover a dead worker's tasks.
STALL_TIMEOUT = 30
# Copies may yet run when all has finished: after their countdown, or when a lease has lapsed.
SETTLING_SECONDS = 6
RECOVERY_SECONDS = 20


@dataclass(frozen=True)
class Outcome:
    """The record of a run, and the tasks that never finished."""

    record: Record
    tasks: int
    lost: set[str]
    stranded: set[str]
    exits: int
    seconds: float


def run(
    broker: servers.Broker, library: str, tasks: int, seed: int, keep_in: Path | None
) -> Outcome:
    chance = random.Random(seed)
    faults, planned = draw_faults(chance), workload.draw_tasks(chance, tasks)
    with ExitStack() as stack:
        server = stack.enter_context(servers.start(broker, "local", persistent=True))
        project = stack.enter_context(scratch_project(keep_in))
        workers = Workers(project, server, library, stack)
        # Without confirms, RabbitMQ may never have had a task that we would count as lost.
        producer = project.app(
            server.url, library=CELERY, broker_transport_options={"confirm_publish": True}
        )
        senders = ThreadPoolExecutor(SENDERS)
        stack.callback(senders.shutdown, cancel_futures=True)

        began = time.monotonic()
        sends = []
        for number, fault in enumerate(faults):
            batch = planned[number :: len(faults)]
            calls = [senders.submit(_send_paced, producer, task) for task in batch]
            calls[int(fault.moment * len(calls))].result()
            workers.inject(fault)
            sends += [send for call in calls for send in call.result()]
        _drain(workers, project.journal, tasks)
        seconds = time.monotonic() - began
        workers.kill()

        unfinished = {task.id for task in planned} - workload.read_finished(project.journal)
        stranded = unfinished & _left_on_broker(server)
        parks_by_copying = library == OURS and broker == "rabbitmq"
        record = Record(
            sends, workload.read_runs(project.journal), workers.faults, parks_by_copying
        )
        (project.directory / "record.json").write_bytes(msgspec.json.encode(record))
        return Outcome(record, tasks, unfinished - stranded, stranded, workers.exits, seconds)


def _send_paced(producer: Any, task: workload.PlannedTask) -> list[Send]:
    next_at = time.monotonic() + SENDERS / SENDS_A_SECOND
    sends = workload.send(producer, task)
    time.sleep(max(next_at - time.monotonic(), 0))
    return sends


def _drain(workers: Workers, journal: Journal, tasks: int) -> None:
    """Wait until every task has finished, or none has for a long time."""
    finished, progressed_at = 0, time.monotonic()
    while finished < tasks and time.monotonic() - progressed_at < STALL_TIMEOUT:
        time.sleep(1)
        workers.replace_exited()
        if (count := len(workload.read_finished(journal))) > finished:
            finished, progressed_at = count, time.monotonic()
    if finished == tasks:
        killed = max(fault.ended for fault in workers.faults if fault.kind is Kind.KILL_WORKER)
        time.sleep(max(killed + RECOVERY_SECONDS - time.time(), SETTLING_SECONDS))


def _left_on_broker(server: servers.Server) -> set[str]:
    """The tasks that are queued, or that Redis holds as unacknowledged."""
    if server.name == "redis":
        with redis.Redis.from_url(server.url) as client:
            envelopes = [json.loads(raw) for raw in client.lrange("celery", 0, -1)]
            envelopes += [json.loads(raw)[0] for raw in client.hvals("unacked")]
        return {envelope["headers"]["id"] for envelope in envelopes}
    with Connection(server.url) as connection:
        channel = connection.channel()
        return {
            message.headers["id"] for message in iter(lambda: channel.basic_get("celery"), None)
        }
