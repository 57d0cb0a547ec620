"""Error replies as Redis 6.2.6, 7.0.11 and 8.8.0 word them, with script digests shortened."""

import re
from importlib.resources import files

import pytest

from celery_wire.brokers.redis.checks import NEEDED_COMMANDS
from celery_wire.brokers.redis.replies import Errors, Kind, kind_of
from celery_wire.errors import (
    BackendUnavailable,
    BrokerBlocked,
    BrokerMisconfigured,
    BrokerUnavailable,
    SendRefused,
)

IN_6 = "ERR Error running script (call to f_0a): @user_script:1: @user_script: 1: "
IN_7 = " script: 0a, on @user_script:1."
NO_KEY = "The user executing the script can't access at least one of the keys mentioned in the"
NO_COMMAND = "The user executing the script can't run this command or subcommand"


def everywhere(reply):
    return [reply, f"{IN_6}-{reply}", reply + IN_7]


REPLIES = {
    Kind.DEMOTED: everywhere("READONLY You can't write against a read only replica."),
    Kind.FULL: everywhere("OOM command not allowed when used memory > 'maxmemory'."),
    Kind.PASSING: [
        *everywhere("MISCONF Redis is configured to save RDB snapshots, but it's currently unable"),
        *everywhere("NOREPLICAS Not enough good replicas to write."),
        "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
        "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
        "LOADING Redis is loading the dataset in memory",
    ],
    Kind.UNKNOWN: ["ERR something new", "THROTTLED slow down", ""],
    Kind.REFUSED: everywhere("WRONGTYPE Operation against a key holding the wrong kind of value"),
    Kind.KEY_DENIED: [
        "NOPERM this user has no permissions to access one of the keys used as arguments",
        "NOPERM No permissions to access a key",
        IN_6 + NO_KEY,
        f"ERR {NO_KEY}{IN_7}",
        f"ERR ACL failure in script: No permissions to access a key{IN_7}",
    ],
    Kind.MISCONFIGURED: [
        "NOAUTH Authentication required.",
        "WRONGPASS invalid username-password pair or user is disabled.",
        "ERR AUTH <password> called without any password configured for the default user.",
        "NOPERM User app has no permissions to run the 'lpush' command",
        "NOPERM No permissions to access a channel",
        IN_6 + NO_COMMAND,
        f"ERR {NO_COMMAND}{IN_7}",
        f"ERR ACL failure in script: User app has no permissions to run the 'lpush' command{IN_7}",
        f"{IN_6}Unknown Redis command called from Lua script",
        "ERR unknown command 'NOPE', with args beginning with: 'READONLY' ",
    ],
}


@pytest.mark.parametrize("kind", Kind)
def test_each_wording_has_its_kind(kind):
    assert {reply: kind_of(Exception(reply)) for reply in REPLIES[kind]} == dict.fromkeys(
        REPLIES[kind], kind
    )


@pytest.mark.parametrize(
    ("kind", "of_a_send", "of_another_command", "of_the_backend"),
    [
        (Kind.DEMOTED, BrokerUnavailable, BrokerUnavailable, BackendUnavailable),
        (Kind.PASSING, BrokerUnavailable, BrokerUnavailable, BackendUnavailable),
        (Kind.UNKNOWN, BrokerUnavailable, BrokerUnavailable, BackendUnavailable),
        (Kind.FULL, BrokerBlocked, BrokerBlocked, BackendUnavailable),
        (Kind.REFUSED, SendRefused, BrokerMisconfigured, SendRefused),
        (Kind.KEY_DENIED, SendRefused, BrokerMisconfigured, BackendUnavailable),
        (Kind.MISCONFIGURED, BrokerMisconfigured, BrokerMisconfigured, BackendUnavailable),
    ],
)
def test_each_kind_has_its_error(kind, of_a_send, of_another_command, of_the_backend):
    reply = Exception(REPLIES[kind][0])
    broker = Errors("broker", "there", BrokerUnavailable)
    backend = Errors("result backend", "there", BackendUnavailable)
    assert type(broker.translate(reply, is_send=True)) is of_a_send
    assert type(broker.translate(reply, is_send=False)) is of_another_command
    assert type(backend.translate(reply, is_send=True)) is of_the_backend


def test_an_error_does_not_quote_a_tasks_arguments():
    reply = Exception("ERR unknown command `LPUSH`, with args beginning with: `celery`, `secret`, ")
    error = Errors("broker", "there", BrokerUnavailable).translate(reply, is_send=True)
    assert "LPUSH" in str(error)
    assert "secret" not in str(error)


def test_a_starting_worker_checks_every_command_of_its_scripts():
    scripts = (files("celery_wire.brokers.redis") / "lua").iterdir()
    # Commands run these, but for the last, and tasks run even if their failures cannot be kept.
    others = "purge", "remove_", "list_page", "keep_failed"
    texts = [each.read_text() for each in scripts if not each.name.startswith(others)]
    used = set(re.findall(r"redis\.p?call\('(\w+)'", "".join(texts)))
    # Tasks run without marks, and only the command `unpark` counts a parked set.
    assert used - {each.split()[0] for each in NEEDED_COMMANDS} == {"SMOVE", "ZCARD"}
