"""Beat for Celery apps whose scheduler has a store of its own."""

import json
import signal

import pytest
import redis

from tests.support.beats import SHORT_LOCK, entry, start_beat, wait_for_sent
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

DJANGO_SITE = """
        import django
        from celery import Celery, signals
        from django.conf import settings

        settings.configure(
            INSTALLED_APPS=["django_celery_beat"], DATABASES={{"default": {database!r}}}
        )
        django.setup()
        app = Celery("site", broker={broker!r})
        app.conf.beat_schedule = {{"often": {{"task": "often", "schedule": 1}}}}

        @signals.beat_init.connect
        def change_the_schedule_within_the_first_tick(sender, **_):
            from django_celery_beat.models import PeriodicTasks

            def populate_heap():
                del sender.scheduler.populate_heap
                PeriodicTasks.update_changed()
                sender.scheduler.populate_heap()

            sender.scheduler.populate_heap = populate_heap

        @signals.after_task_publish.connect
        def drop_the_connection_before_the_run_is_saved(sender, **_):
            if sender == "hourly":
                pid = django.db.connection.connection.info.backend_pid
                with django.db.connection.copy().cursor() as cursor:
                    cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
"""
ENTRIES = """
    import site_
    from datetime import timedelta
    from django.core.management import call_command
    from django.utils import timezone
    from django_celery_beat.models import IntervalSchedule, PeriodicTask

    call_command("migrate", verbosity=0)
    PeriodicTask.objects.create(
        name="hourly",
        task="hourly",
        interval=IntervalSchedule.objects.create(every=1, period="hours"),
        last_run_at=timezone.now() - timedelta(hours=2),
    )
"""


def leader_and_standby(beats):
    wait_until(lambda: all("Beat leads" in b.log or "stands by" in b.log for b in beats))
    standby, leader = sorted(beats, key=lambda beat: "Beat leads" in beat.log)
    assert "Beat leads" not in standby.log
    return leader, standby


@pytest.fixture
def command(redis_url, database, project):
    """It starts a beat of the Django site."""
    project.write(
        "site_", SHORT_LOCK + DJANGO_SITE.format(database=database.django, broker=redis_url)
    )
    assert project.run("python", project.write("entries", ENTRIES))[0] == 0
    return OURS, "-A", "site_", "beat", "-S", "django"


def test_a_change_to_the_schedule_within_a_tick_sends_nothing_twice(command, project):
    beat = project.start(*command, "-l", "info")
    beat.wait_for_log("Sending due task often", 2)
    assert beat.log.count("Sending due task hourly") == 1


def test_a_standby_takes_over_with_what_is_in_the_database(command, redis_url, project):
    leader, standby = leader_and_standby([project.start(*command, "-l", "info") for _ in range(2)])
    leader.wait_for_log("Database error while sync")
    # The first of these ticks saves the run of "hourly", and the second shows that it has ended.
    wait_for_sent(leader, "often", 2)
    assert "Sending" not in standby.log

    leader.signal_group(signal.SIGSTOP)
    listing = project.start(*command, "--list", "--json")
    wait_for_sent(standby, "often")
    sent = leader.log.count("Sending")
    leader.signal_group(signal.SIGCONT)
    leader.wait_for_log("stands by")
    assert (leader.stop(), standby.stop(), listing.wait()) == (0, 0, 0)
    assert leader.log.count("Sending") <= sent + 1  # It may have been paused within a tick.
    with redis.from_url(redis_url) as client:
        tasks = [json.loads(each)["headers"]["task"] for each in client.lrange("celery", 0, -1)]
    assert tasks.count("hourly") == 1
    assert {"often", "hourly"} < {row["name"] for row in json.loads(listing.log)}


def test_redbeat_waits_for_its_own_lock_and_fails_over(amqp_url, redis_url, project):
    settings = {"redbeat_redis_url": redis_url, "beat_scheduler": "redbeat.RedBeatScheduler"}
    entries = {"often": entry(1), "daily": entry(86400)}
    app = project.app(amqp_url, None, SHORT_LOCK, CELERY, beat_schedule=entries, **settings)
    with redis.from_url(redis_url) as client:
        client.set("redbeat::lock", "of Celery's beat")
        beats = [start_beat(project, app) for _ in range(2)]
        for beat in beats:
            beat.wait_for_log("stands by")
        client.delete("redbeat::lock")
    wait_until(lambda: any("due task often" in beat.log for beat in beats))
    leader, standby = leader_and_standby(beats)
    listing = project.start(OURS, "-A", app.main, "beat", "--list", "--json")
    leader.kill()
    wait_for_sent(standby, "often")
    assert (standby.stop(), listing.wait()) == (0, 0)
    last_runs = {row["name"]: row["last_run"] for row in json.loads(listing.log)}
    assert ("often" in last_runs, last_runs["daily"]) == (True, "")


def test_a_worker_outlasts_a_scheduler_that_cannot_be_loaded(redis_url, project, journal):
    app = project.app(redis_url, library=CELERY, beat_scheduler="no.such:Scheduler")
    worker = project.start(OURS, "-A", app.main, "worker", "-c", "1", "-B")
    status, output = project.run(OURS, "-A", app.main, "beat")
    assert (status, "Traceback" in output) == (1, False)
    assert "cannot load the scheduler 'no.such:Scheduler'" in output
    worker.wait_for_log("cannot load the scheduler")
    app.send_task("record", ["ran"])
    journal.wait_for("ran")
