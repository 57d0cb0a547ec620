"""What a Celery app adds to the command line of `celery beat`: its own options, and settings."""

from collections.abc import Sequence
from typing import Any

import click
from celery import signals
from celery.bin.beat import beat

from celery_wire.compat.celery.app import CeleryApp


def load(celery: Any, words: Sequence[str]) -> CeleryApp:
    """`words` are those that our command does not know. They apply before tasks are imported."""
    preload = list(celery.user_options.get("preload", ()))
    parser = click.Command("beat", params=[*celery.user_options.get("beat", ()), *preload])
    how: dict[str, Any] = {"allow_extra_args": True, "auto_envvar_prefix": "CELERY_BEAT"}
    context = parser.make_context("celery-wire beat", list(words), None, **how)
    celery.set_current()
    if preload:
        options = {option.name: context.params[option.name] for option in preload}
        signals.user_preload_options.send(sender=beat.callback, app=celery, options=options)
    try:
        if context.args:
            celery.config_from_cmdline(context.args)
    except (KeyError, ValueError) as error:
        raise click.UsageError(f"cannot read the settings given as arguments: {error}") from None
    return CeleryApp(celery, with_tasks=True)
