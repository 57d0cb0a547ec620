"""Beat for Celery apps with Celery's default scheduler. No worker runs in most of these."""

import json
import signal
import time
from datetime import datetime

import pytest

from tests.support.beats import SHORT_LOCK, entry, leave_version_1, start_beat, wait_for_sent
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

HOUR = 3600
# Records each message as it is published.
PUBLISHED = """
        from celery import signals

        @signals.after_task_publish.connect
        def published(sender, body, routing_key, **_):
            if __import__("sys").argv[0].endswith(("celery", "celery-wire")):
                journal.record(f"{body[0][0]}-{routing_key}")
"""


def celery_app(project, url, source="", **settings):
    return project.app(url, source=SHORT_LOCK + source, library=CELERY, **settings)


def next_runs(project, app, *options):
    status, output = project.run(OURS, "-A", app.main, "beat", "--list", "--json", *options)
    assert status == 0
    return {row["name"]: datetime.fromisoformat(row["next_run"]) for row in json.loads(output)}


def test_celerys_own_code_decides_and_sends(redis_url, project, journal):
    source = """
        from celery import Task, beat, schedules, signals

        class EachMoment(schedules.crontab):
            def is_due(self, last_run_at):
                return (self.now() - last_run_at).total_seconds() > 0.1, 0.1

        class Own(Task):
            def apply_async(self, args, kwargs, **options):
                return super().apply_async(["own"], kwargs, **options)

        @app.task(name="own", base=Own, shared=False)
        def own(token):
            journal.record(token)

        def started(sender, signal, **_):
            is_real = isinstance(sender, beat.Service) and "cron" in sender.scheduler.schedule
            journal.record(signal.name, is_real=is_real)

        signals.beat_init.connect(started)
        signals.beat_embedded_init.connect(started)
        for name, schedule in {
            "cron": EachMoment(0, 0, day_of_month=29, month_of_year=2),
            "relative": schedules.schedule(1, relative=True),
            "sunrise": schedules.solar("sunrise", 52, 13),
        }.items():
            app.add_periodic_task(schedule, app.signature("record", [name]), name=name)
        app.add_periodic_task(0.1, own.s("replaced"))
    """
    lazy = entry(0.1) | {"args": ["setting"]}
    app = celery_app(project, redis_url, source, beat_schedule={"lazy": lazy}, enable_utc=False)
    worker = project.start(OURS, "-A", app.main, "worker", "-c", "1", "-B")
    assert 0 < next_runs(project, app)["sunrise"].timestamp() - time.time() < 25 * HOUR
    for token in ("cron", "relative", "own", "setting"):
        journal.wait_for(token)
    for name in ("beat_init", "beat_embedded_init"):
        assert [run["is_real"] for run in journal.runs(name)] == [True]
    assert worker.stop() == 0


def test_beats_of_one_name_send_each_tick_once(amqp_url, project, journal):
    """Two replicas, and a third beat that has one of their entries, and the name of another."""

    def app_for(queue):
        entries = {"shared": entry(0.4), "own": entry(0.4, options={"queue": queue})}
        source = PUBLISHED + "        app.main = 'one'"
        return celery_app(project, amqp_url, source, beat_schedule=entries)

    app, _ = app_for("mail"), app_for("billing")
    beats = [start_beat(project, app, module) for module in ("proj1", "proj1", "proj2")]
    journal.wait_for("tick-billing", 2)
    stopped = journal.wait_for("tick-mail", 3)["pid"]
    assert next(beat for beat in beats if beat.pid == stopped).stop() == 0
    journal.wait_for("tick-mail", len(journal.runs("tick-mail")) + 2)
    for queue in ("celery", "mail", "billing"):
        times = [run["time"] for run in journal.runs(f"tick-{queue}")]
        assert 1 < len(times) <= (times[-1] - times[0]) / 0.4 + 1.9


def test_a_tick_that_is_not_sent_is_left_to_another_beat(redis_url, project, journal):
    """The first beat to send it is paused just before, and wakes after its lock has lapsed."""
    source = """
        import os, signal

        @signals.before_task_publish.connect
        def pause(**_):
            if not journal.runs("paused") and __import__("sys").argv[0].endswith("celery-wire"):
                journal.record("paused")
                os.kill(os.getpid(), signal.SIGSTOP)
    """
    entries = {"hourly": entry(HOUR)}
    app = celery_app(project, redis_url, PUBLISHED + source, beat_schedule=entries)
    overdue = {"schedule": "every 3600 s", "last": time.time() - 2 * HOUR}
    leave_version_1(redis_url, app.main, {"hourly": overdue})
    beats = {beat.pid: beat for beat in (start_beat(project, app), start_beat(project, app))}
    paused = beats[journal.wait_for("paused")["pid"]]
    sent = journal.wait_for("tick-celery")
    paused.signal_group(signal.SIGCONT)
    assert [beat.stop() for beat in beats.values()] == [0, 0]
    assert journal.runs("tick-celery") == [sent]
    assert sent["pid"] != paused.pid


def test_the_schedule_file_carries_runs_from_celerys_beat_and_back(redis_url, project):
    source = """
        import os
        from datetime import timedelta

        if hours := os.environ.get("HOURS"):
            now = Celery.now
            Celery.now = lambda self: now(self) + timedelta(hours=float(hours))
    """
    entries = {"hourly": entry(HOUR), "daily": entry(24 * HOUR), "witness": entry(0.1)}
    app = celery_app(project, redis_url, source, beat_schedule=entries)

    def sent_by(program, hours):
        arguments = "-A", app.main, "beat", "-l", "info", "-s", "runs", "--max-interval", "5"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOURS", str(hours))
            beat = project.start(program, *arguments)
        wait_for_sent(beat, "witness", 3)
        assert beat.stop() == 0
        return [name for name in ("hourly", "daily") if f"due task {name}" in beat.log]

    assert sent_by(CELERY, 0) == []
    assert sent_by(OURS, 1.5) == ["hourly"]
    assert sent_by(CELERY, 2) == []


def test_a_tick_outlasts_an_outage_and_a_file_that_cannot_be_written(
    redis_url, proxy_to, project, journal
):
    """The broker goes away while a tick is being sent."""
    source = """
        @signals.before_task_publish.connect
        def wait(**_):
            if __import__("sys").argv[0].endswith("celery-wire"):
                journal.record("sending")
                journal.hold("sending")

        app.conf.beat_schedule["hourly"]["last_run_at"] = app.now().replace(2000, 1, 1)
    """
    proxy = proxy_to(redis_url)
    settings = {"beat_schedule": {"hourly": entry(HOUR)}, "beat_schedule_filename": "no/such/file"}
    beat = start_beat(project, celery_app(project, proxy.url, PUBLISHED + source, **settings))
    journal.wait_for("sending")
    proxy.refuse()
    journal.release("sending")
    beat.wait_for_log("Trying again")
    proxy.restore()
    wait_until(lambda: journal.runs("tick-celery"))
    assert (beat.stop(), len(journal.runs("tick-celery"))) == (0, 1)
    assert beat.log.count("without the schedule file") == 1


def test_beat_takes_celerys_options_and_the_apps_own(redis_url, project, journal, monkeypatch):
    source = """
        import click
        from celery import signals

        app.user_options["beat"].add(click.Option(["--shard"]))
        app.user_options["preload"].add(click.Option(["--stage"]))

        @signals.user_preload_options.connect
        def preloaded(options, **_):
            journal.record("preloaded", **options)

        @signals.beat_init.connect
        def started(sender, **_):
            scheduler = sender.scheduler
            facts = type(scheduler).__name__, scheduler.max_interval, scheduler.sync_every_tasks
            journal.record("started", facts=facts)
            sender.stop()
    """
    app = celery_app(project, redis_url, source)
    monkeypatch.setenv("CELERY_BEAT_MAX_INTERVAL", "7")
    options = "-S celery.beat:Scheduler --shard 1 --stage=test -l FATAL -- beat.sync_every=3"
    assert project.run(OURS, "-q", "-A", app.main, "beat", *options.split()) == (0, "")
    assert journal.wait_for("preloaded")["stage"] == "test"
    assert journal.wait_for("started")["facts"] == ["Scheduler", 7, 3]


def test_beat_runs_without_the_lock_where_it_may_not_have_one(amqp_url, vhost, project):
    vhost.permit_only(r"^(?!celery-wire\.)")
    beat = start_beat(project, celery_app(project, amqp_url, beat_schedule={"often": entry(0.1)}))
    wait_for_sent(beat, "often", 3)
    assert (beat.stop(), beat.log.count("without its lock")) == (0, 1)
    assert vhost.ready("celery") >= 3
