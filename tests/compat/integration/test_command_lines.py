"""Celery's options, its environment variables, and programs that start the worker themselves."""

import os
import pwd
import signal

import psutil
import pytest

from tests.support.celery_apps import NODE, ask, get, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until

USER_OPTION = """
import click
from celery import signals
app.user_options["worker"].add(click.Option(["--region"]))

@signals.worker_init.connect
def note(sender, **_):
    journal.record(sender.options["region"])
"""


def test_options_variables_and_detaching(redis_url, project, journal, monkeypatch):
    app = project.app("redis://replaced.invalid", redis_url, only_in_worker(USER_OPTION), CELERY)
    project.write(
        "extra", f"from {app.main} import app\n@app.task(name='extra')\ndef f(): return 1"
    )
    with monkeypatch.context() as environment:
        environment.setenv("CELERY_APP", app.main)
        environment.setenv("CELERY_BROKER_URL", redis_url)
        environment.setenv("CELERY_WORKER_CONCURRENCY", "3")
        words = f"worker -n {NODE} -Ofair -linfo -I extra --without-heartbeat --region eu -D"
        files = "--pidfile", "run/%n.pid", "--logfile", "log/%n%I.log"
        status, _ = project.run(
            OURS, *words.split(), *files, "--", "worker.log_format=+%(message)s"
        )
    pidfile, client = (
        project.directory / "run/node.pid",
        project.app(redis_url, redis_url, "", CELERY),
    )
    pid = int(wait_until(lambda: pidfile.exists() and pidfile.read_text()))
    try:
        assert (status, get(client.send_task("extra", task_id="one"))) == (0, 1)
        stats = ask(client, "stats")
        assert (stats["pid"], stats["pool"]["max-concurrency"]) == (pid, 3)
        assert stats["pool"]["implementation"] == "celery-wire:prefork"
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not pidfile.exists())
    logs = {path.name: path.read_text() for path in (project.directory / "log").iterdir()}
    assert logs.keys() == {"node.log", "node-1.log", "node-2.log", "node-3.log"}
    assert "+Task extra[one] received" in logs.pop("node.log")
    assert "+Task extra[one] succeeded" in "".join(logs.values())
    assert len(journal.runs("eu")) == 1


@pytest.mark.parametrize("words", ["python service.py", "python -m service"])
def test_a_program_that_starts_the_worker_itself(words, redis_url, project):
    app = project.app(redis_url, redis_url, "", CELERY)
    source = f"""
        import sys
        from {app.main} import app
        app.worker_main(["worker", "-O", "fair", "-l", "info", "-c", "1", "-n", *sys.argv[1:]])
        print("the program goes on")
    """
    project.write("service", source)
    worker = project.start(OURS, "run", *words.split(), NODE, "-E")
    worker.wait_for_log(" ready.")
    assert ask(app, "stats")["pool"]["implementation"] == "celery-wire:prefork"
    assert get(app.send_task("echo", [1])) == 1
    assert (worker.stop(), worker.log.splitlines()[-1]) == (0, "the program goes on")


def test_reload_keeps_celerys_options(redis_url, project):
    source = "@app.task(name='version', shared=False)\ndef version(): return 'old'"
    app = project.app(redis_url, redis_url, source, CELERY)
    worker = start_worker(project, OURS, app, "-Ofair", "--reload", "-Q", "mail")
    path = project.directory / f"{app.main}.py"
    path.write_text(path.read_text().replace("'old'", "'newer'"))
    worker.wait_for_log(f"{NODE} ready.", 2)
    assert get(app.send_task("version", queue="mail")) == "newer"
    assert (worker.stop(), worker.log.count("Warm shutdown")) == (0, 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_every_process_runs_as_the_given_user_and_group(redis_url, project):
    source = "import sys\n@app.task(name='modules', shared=False)\ndef f(): return [*sys.modules]"
    app = project.app(redis_url, redis_url, source, CELERY)
    # Only root may be able to read this Python. So a first worker finds out what to import early.
    worker = start_worker(project, OURS, app)
    preload = f"""
        import contextlib, importlib
        for name in {get(app.send_task("modules"))}:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    """
    assert worker.stop() == 0
    app = project.app(redis_url, redis_url, only_in_worker(preload), CELERY)
    worker = start_worker(project, OURS, app, "--uid", "nobody", "--gid", "1")
    assert get(app.send_task("echo", [1])) == 1
    main, uid = psutil.Process(worker.pid), pwd.getpwnam("nobody").pw_uid
    ids = {(*each.uids(), *each.gids()) for each in (main, *main.children())}
    assert (ids, bool(main.children()), worker.stop()) == ({(uid, uid, uid, 1, 1, 1)}, True, 0)


def test_sigterm_can_be_cold_and_give_tasks_a_while(redis_url, project, journal, monkeypatch):
    monkeypatch.setenv("REMAP_SIGTERM", "SIGQUIT")
    settings = {"task_acks_late": True, "worker_soft_shutdown_timeout": 3}
    app = project.app(redis_url, redis_url, "", CELERY, **settings)
    worker = start_worker(project, OURS, app, "-c", "2")
    quick, slow = (app.send_task("hold", [token]) for token in ("quick", "slow"))
    journal.wait_for("quick"), journal.wait_for("slow")
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait_for_log("Cold shutdown")
    journal.release("quick")
    assert (worker.wait(), quick.get(TIMEOUT), slow.state) == (0, "quick", "PENDING")


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("import celery; celery.VERSION = 5, 3, 6", [], "runs apps on Celery 5.4 to 5.7"),
        ("", ["-P", "eventlet"], "the eventlet pool cannot be used"),
        ("app.tasks['echo'].Strategy = 'batches:strategy'", [], "Strategy of echo"),
    ],
)
def test_what_cannot_run_gets_one_sentence(source, words, cause, redis_url, project):
    app = project.app(redis_url, None, only_in_worker(source or "pass"), CELERY)
    status, output = project.run(OURS, "-A", app.main, "worker", *words)
    assert (status, cause in output.splitlines()[-1], "Traceback" in output) == (1, True, False)
