"""Celery's options for running as a daemon: in the background, and as another user."""

import functools
import grp
import os
import pwd
from collections.abc import Callable
from typing import Any

import click

from celery_wire.worker.processes import command_line


def daemon_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --detach, --uid, --gid, --umask and --executable, and act on them first."""

    @functools.wraps(command)
    def run(
        detach: bool,
        uid: str | None,
        gid: str | None,
        umask: str | None,
        executable: str | None,
        **options: Any,
    ) -> None:
        if detach:
            return command_line.detach(executable)
        if umask:
            os.umask(_read_umask(umask))
        _drop_privileges(uid, gid)
        return command(**options)

    for option in (
        click.option("--executable", metavar="PATH", help="The Python for --detach."),
        click.option("--umask"),
        click.option("--gid", help="Run as this group."),
        click.option("--uid", help="Run as this user."),
        click.option(*command_line.DETACH_FLAGS, is_flag=True, help="Run in the background."),
    ):
        run = option(run)
    return run


def _read_umask(text: str) -> int:
    try:
        return int(text, 8 if text.startswith("0") else 10)
    except ValueError:
        raise click.BadParameter(f"{text!r} is no number", param_hint="--umask") from None


def _drop_privileges(uid: str | None, gid: str | None) -> None:
    try:
        user = None
        if uid:
            user = pwd.getpwuid(int(uid)) if uid.isdecimal() else pwd.getpwnam(uid)
        group = user.pw_gid if user else None
        if gid:
            group = int(gid) if gid.isdecimal() else grp.getgrnam(gid).gr_gid
        if group is not None:
            os.setgid(group)
            if user and os.geteuid() == 0:
                os.initgroups(user.pw_name, group)
        if user:
            os.setuid(user.pw_uid)
    except (KeyError, PermissionError) as error:
        raise click.ClickException(f"cannot run as that user or group: {error}") from None
