"""An adapter that is forked with its modules imported behaves as one that is started anew."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.preloading import ForkServer
from celery_conform.adapters.process import Adapter, AdapterWillNotStart, inherited_environment
from tests.support.waiting import wait_until

ADAPTER = """
import atexit, json, os, subprocess, sys, time
import library

def reply(**fields):
    print("@conform", json.dumps(fields), flush=True)

settings = os.environ["CELERY_CONFORM"]
atexit.register(print, "at exit")
reply(ready=True)
for line in sys.stdin:
    reply(
        child=subprocess.Popen(["sleep", "600"]).pid,
        status=subprocess.call(["sh", "-c", "exit 7"]),
        importer=library.IMPORTER,
        seen=[__name__, __file__, sys.argv[1:], os.getcwd(), time.timezone, settings],
    )
sys.exit(3)
"""


@pytest.fixture
def starter(tmp_path):
    (tmp_path / "adapter.py").write_text(ADAPTER)
    (tmp_path / "library.py").write_text("import os\nIMPORTER = os.getpid()")
    with ExitStack() as stack:

        def starter(*preload):
            command, folder = (sys.executable, "adapter.py"), str(tmp_path)
            manifest = Manifest(
                "m", "1", ("redis",), {}, command, directory=folder, preload=preload
            )
            server = ForkServer(manifest, inherited_environment()) if preload else None
            if server:
                stack.enter_context(closing(server))

            def start(**settings):
                adapter = Adapter(manifest, "worker", settings, 1, server)
                stack.callback(adapter.kill)
                adapter.wait_until_ready()
                return adapter

            return start

        yield starter


def test_adapters_share_the_import_and_nothing_else(starter):
    forked, fresh = starter("library"), starter()
    first, second, plain = (a.ask("see") for a in (forked(n=1), forked(n=2), fresh(n=2)))
    assert first["importer"] == second["importer"] != plain["importer"]
    assert (second["seen"], second["status"]) == (plain["seen"], 7)
    assert json.loads(first["seen"][-1]) == {"n": 1}


def test_its_exit_is_seen(starter):
    start = starter("library")
    ending, terminated = start(), start()
    ending.close_input()
    terminated.signal(signal.SIGTERM)
    assert ending.until(lambda: ending.exit_status, "its exit") == 3
    assert ending.until(lambda: "at exit" in ending.log, "its output", outlives_adapter=True)
    assert terminated.until(lambda: terminated.exit_status, "its exit") == -signal.SIGTERM


def test_killing_it_kills_what_it_started(starter):
    adapter = starter("library")()
    child = psutil.Process(adapter.ask("see")["child"])
    adapter.kill()
    assert adapter.exit_status == -signal.SIGKILL
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_a_module_that_cannot_be_imported_is_named(starter):
    with pytest.raises(AdapterWillNotStart, match="No module named 'libary'"):
        starter("libary")()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise SystemExit('no settings')", "no settings"),
        ("import os; os._exit(1)", "imports the `preload` modules has ended"),
        ("import threading; threading.Timer(600, print).start()", "start threads"),
    ],
)
def test_a_module_that_cannot_be_preloaded_is_explained(starter, tmp_path, source, cause):
    (tmp_path / "faulty.py").write_text(source)
    with pytest.raises(AdapterWillNotStart, match=cause):
        starter("faulty")()


SUITE = """
import os, sys
from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.preloading import ForkServer
manifest = Manifest("m", "1", ("redis",), {}, (sys.executable, "adapter.py"), preload=("hangs",))
server = ForkServer(manifest, os.environ)
print(flush=True)
input()
"""


def test_an_import_that_hangs_ends_with_a_killed_suite(tmp_path):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SUITE], cwd=tmp_path, **pipes) as suite:
        suite.stdout.readline()
        children = psutil.Process(suite.pid).children()
        suite.kill()
    assert children
    wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "keys", [{"command": ("./adapter",)}, {"command": ("python", "-m", "a")}, {"image": "a"}]
)
def test_only_a_python_script_can_be_preloaded(keys):
    with pytest.raises(ValueError, match="`preload` needs"):
        Manifest("m", "1", ("redis",), {}, preload=("library",), **keys)
