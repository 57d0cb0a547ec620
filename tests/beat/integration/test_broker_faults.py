"""Beat on brokers that refuse, block, fail over, or are set up by someone else."""

import time
from contextlib import closing

import pika

from celery_conform.servers.base import LOOPBACK
from tests.support.beats import entry, last_tick, start_beat, store_last_ticks, wait_for_ticks
from tests.support.clusters import SECRET, RedisNode
from tests.support.project import OURS
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import wait_until

HOUR = 3600
ENTRIES = {"often": entry(0.2), "hourly": entry(HOUR, options={"queue": "celery-hourly"})}


def test_beat_needs_few_permissions_and_no_policy_takes_its_state(amqp_url, vhost, project):
    vhost.permit_only(r"^(celery[^.]*|amq\.default|celery-wire\..*)$")
    forbidden = entry(0.2, options={"queue": "forbidden"})
    app = project.app(amqp_url, beat_schedule=ENTRIES | {"forbidden": forbidden})
    store_last_ticks(app, hourly=(before := time.time() - 60))
    # RabbitMQ applies a policy only to the kinds of queue that know all of its keys.
    for policy in ({"delivery-limit": 1}, {"expires": 1000, "message-ttl": 1, "max-length": 1}):
        vhost.set_policy(".*", policy)
        beat = start_beat(project, app)
        wait_for_ticks(beat, "often")
        beat.wait_for_log("could not send forbidden")
        assert beat.stop() == 0
    wait_until(lambda: "celery" not in vhost.names("queues"))
    assert last_tick(app, "hourly") == before


def test_a_beat_that_may_not_keep_its_state_stops_at_once(amqp_url, vhost, project):
    vhost.permit_only(r"^(?!celery-wire\.)")
    app = project.app(amqp_url, beat_schedule=ENTRIES, broker_startup_timeout=HOUR)
    status, output = project.run(OURS, "-A", app.main, "beat")
    assert (status != 0, "Traceback" in output) == (True, False)
    assert "permissions on names that start with `celery-wire.`" in output


def test_the_state_needs_no_permission_beyond_our_own_names(amqp_url, vhost, project):
    vhost.permit_only(r"^celery-wire\.")
    app = project.app(amqp_url, beat_schedule=ENTRIES)
    store_last_ticks(app, hourly=1000)
    assert last_tick(app, "hourly") == 1000


def test_the_latest_state_is_read_as_the_stream_drops_older_ones(amqp_url, project):
    app = project.app(amqp_url)
    for number in range(12):
        with closing(app.broker.beat_store("app")) as store:
            assert int(store.load().state or 0) == number
            assert store.commit(b"%600000d" % (number + 1), []) == {}


def test_a_full_queue_holds_up_no_other_entry(amqp_url, project):
    full = {"name": "full", "queue_arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}}
    entries = {"often": entry(0.2), "full": entry(0.2, options={"queue": "full"})}
    app = project.app(amqp_url, beat_schedule=entries, task_queues=[full])
    beat = start_beat(project, app)
    beat.wait_for_log("could not send full", 2)
    wait_for_ticks(beat, "often")
    assert "Trying again" not in beat.log


def test_a_running_beat_restores_a_deleted_stream(amqp_url, project):
    app = project.app(amqp_url, beat_schedule=ENTRIES)
    store_last_ticks(app, hourly=(before := time.time() - 60))
    beat = start_beat(project, app)
    wait_for_ticks(beat, "often")
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        connection.channel().queue_delete(f"celery-wire.beat.entries.{app.main}")
    wait_for_ticks(beat, "often")
    assert last_tick(app, "hourly") == before


def test_beat_waits_out_a_memory_alarm(rabbitmq_server, amqp_url, project):
    settings = {"broker_timeout": 2, "broker_startup_timeout": 0.1}
    app = project.app(amqp_url, beat_schedule=ENTRIES, **settings)
    later = project.app(amqp_url, beat_schedule={"hourly": ENTRIES["hourly"]}, **settings)
    store_last_ticks(later, hourly=time.time() - HOUR)
    running = start_beat(project, app)
    wait_for_ticks(running, "often")
    with memory_alarm(rabbitmq_server):
        starting = start_beat(project, later)
        for beat in (running, starting):
            beat.wait_for_log("short of memory")
        since = time.monotonic()
        wait_until(lambda: time.monotonic() > since + 1)  # Past `broker_startup_timeout`.
    wait_for_ticks(running, "often")
    starting.wait_for_log("Beat sent hourly")
    assert (running.stop(), starting.stop()) == (0, 0)
    assert app.broker.purge("celery-hourly") == 1


def test_beat_goes_on_once_redis_takes_writes_again(stack, project, tmp_path):
    lines = ['save ""', f"masterauth {SECRET}", "repl-diskless-sync-delay 0"]
    old = RedisNode(stack, SECRET, [*lines, f"dir {tmp_path}"])
    entries = ENTRIES | {"bad": entry(0.2, options={"queue": "taken"})}
    app = project.app(f"redis://:{SECRET}@{LOOPBACK}:{old.port}/0", beat_schedule=entries)
    store_last_ticks(app, hourly=(before := time.time() - 60))
    old.client.set("taken", "no list")
    beat = start_beat(project, app)
    beat.wait_for_log("could not send bad")
    wait_for_ticks(beat, "often")

    old.client.config_set("maxmemory", 1)
    beat.wait_for_log("maxmemory")
    old.client.config_set("maxmemory", 0)
    wait_for_ticks(beat, "often")

    (tmp_path / "dump.rdb").mkdir()
    old.client.config_set("save", "3600 1")
    old.client.bgsave()
    beat.wait_for_log("MISCONF")
    (tmp_path / "dump.rdb").rmdir()
    old.client.config_set("save", "")
    wait_for_ticks(beat, "often")

    # As on a managed service, the address moves, and open connections stay with the old primary.
    new = RedisNode(stack, SECRET, [*lines, f"replicaof {LOOPBACK} {old.port}"])
    wait_until(lambda: new.client.info("replication")["master_link_status"] == "up")
    new.client.replicaof("NO", "ONE")
    old.client.config_set("port", 0)
    new.client.config_set("port", old.port)
    old.client.replicaof(LOOPBACK, old.port)
    sent = new.client.llen("celery")
    wait_until(lambda: new.client.llen("celery") >= sent + 2)
    assert beat.stop() == 0
    assert last_tick(app, "hourly") == before
