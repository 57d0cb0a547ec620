"""`celery-wire shell`."""

import code

import click

from celery_wire.cli.app_options import with_users_app
from celery_wire.client.app import App
from celery_wire.client.canvas import chain, chord, group
from celery_wire.protocol.text import printable


@click.command()
@with_users_app
def shell(app: App) -> None:
    """Start Python with the app and its tasks at hand."""
    celery_app = getattr(app, "celery", None)
    tasks = {name.rpartition(".")[2]: (celery_app or app).tasks[name] for name in app.user_tasks}
    canvas = {} if celery_app else {"chain": chain, "group": group, "chord": chord}
    names = {**canvas, **tasks, "app": celery_app or app}
    code.interact(printable(f"Ready: {', '.join(sorted(names))}"), local=names, exitmsg="")
