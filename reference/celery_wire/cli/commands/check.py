"""`celery-wire check`, which says whether an app will run here. It consumes nothing."""

import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import click
import msgspec

from celery_wire.brokers.diagnosis import Finding, diagnose, diagnose_redis_server
from celery_wire.brokers.urls import REDIS_SCHEMES
from celery_wire.cli.app_options import AppOptions, app_options, split_names
from celery_wire.cli.celery_worker import chosen_pool
from celery_wire.cli.output import json_option, print_json
from celery_wire.client.app import App
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.text import brief, printable
from celery_wire.worker.main import consumed_queues, node_name


@click.command()
@click.option("--strict", is_flag=True, help="Let a warning or a difference fail it too.")
@click.option("-n", "--hostname", default="celery", help="As for `worker`, for `worker_direct`.")
@click.option("-Q", "--queues", default="", help="As for `worker`: the queues to check.")
@click.option("-P", "--pool", help="As for `worker`.")
@json_option
@app_options
def check(
    strict: bool, hostname: str, queues: str, pool: str | None, as_json: bool, **options: Any
) -> None:
    """Check the app, its broker and its result backend. The status is 1 if it cannot run."""
    given = click.get_current_context().obj.with_options(options)
    node = node_name(hostname, socket.gethostname())
    with redirect_stdout(sys.stderr):  # What the app prints is no part of the report.
        findings = list(_findings(given, node, split_names(queues), pool))
    levels = {each.level for each in findings}
    will_run = "error" not in levels
    if as_json:
        print_json({"will_run": will_run, "findings": msgspec.to_builtins(findings)})
    else:
        for each in findings:
            click.echo(printable(f"{each.level:8} {each.subject}: {each.text}"))
        click.echo("The app will run." if will_run else "The app will not run.")
    if not will_run or (strict and "warning" in levels):
        raise SystemExit(1)


def _findings(
    given: AppOptions, node: str, names: list[str], pool: str | None
) -> Iterator[Finding]:
    try:
        chosen_pool(pool)
        found = given.find(needs_tasks=True)
        if not (found is None or isinstance(found, App)):
            from celery_wire.compat.celery import diagnosis

            yield from diagnosis.of_app(found)
            diagnosis.select_queues(found, node, names)
        with given.load(needs_tasks=True) as app:
            yield Finding("app", "ok", f"{len(app.user_tasks)} tasks are registered")
            # A Celery app has selected them by now, along with its direct queue.
            named = names if isinstance(found, App) else None
            queues = [app.router.queue(name) for name in consumed_queues(app, named)]
            yield from diagnose(app.conf, queues)
            if not isinstance(found, App):
                yield from diagnosis.of_backend(found)
            elif (url := app.conf.result_backend or "").partition(":")[0] in REDIS_SCHEMES:
                yield from diagnose_redis_server(url, "backend")
    except CeleryWireError as error:
        yield Finding("app", "error", str(error))
    except click.ClickException:
        raise
    except Exception as error:  # Loading the app runs its own code.
        traceback.print_exc()
        yield Finding("app", "error", f"checking it raised {brief(error)}")
