"""The first page's commands, run as printed, give the result that the page shows."""

import base64
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sysconfig
from datetime import UTC, datetime

import pytest

from tests.support.spec_pages import SPEC, blocks, prose, validate

PAGE = SPEC / "00-first-task.md"
MODULE, START, BODY, SEND, READ, RESULT = (block.text for block in blocks(PAGE))
CELERY_IMPORT = "from celery import Celery as App"
REFERENCE_IMPORT = "from celery_wire import App"


@pytest.fixture
def terminal(redis_url, redis_cli, tmp_path):
    """Start commands as a reader's terminal would, and end all that they leave running."""
    path = [sysconfig.get_path("scripts"), str(redis_cli.parent), os.environ["PATH"]]
    environment = {**os.environ, "REDIS_URL": redis_url, "PATH": os.pathsep.join(path)}
    shells = []

    def start(command, **streams):
        shell = subprocess.Popen(
            ["sh", "-ec", command], cwd=tmp_path, env=environment, process_group=0, **streams
        )
        shells.append(shell)
        return shell

    yield start
    for shell in shells:
        with shell, contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("program", "import_line"),
    [("celery", CELERY_IMPORT), ("celery-wire", REFERENCE_IMPORT)],
    ids=["celery", "reference"],
)
def test_the_commands_give_the_result_shown(program, import_line, terminal, tmp_path):
    (tmp_path / "proj.py").write_text(MODULE.replace(CELERY_IMPORT, import_line))
    began = datetime.now(UTC)

    worker = terminal(START.replace("celery", program, 1))
    assert terminal(SEND).wait(timeout=60) == 0
    printed, _ = terminal(READ, stdout=subprocess.PIPE).communicate(timeout=60)

    assert worker.poll() is None
    result = json.loads(printed)
    assert began <= datetime.fromisoformat(result["date_done"]) <= datetime.now(UTC)
    assert result == json.loads(RESULT) | {"date_done": result["date_done"]}


def test_the_page_gives_both_imports():
    assert CELERY_IMPORT in MODULE
    assert REFERENCE_IMPORT in prose(PAGE)


def test_the_envelope_is_valid_and_holds_the_body_shown():
    envelope = json.loads(shlex.split(SEND)[-1])
    validate(envelope, "redis-envelope")
    assert base64.b64decode(envelope["body"]).decode() == BODY.strip()
    assert envelope["body"] in prose(PAGE)
