"""A Celery app's broker settings and queues, under our worker and beside Celery's."""

import json
import time

import pytest
import redis

from celery_conform.servers.base import LOOPBACK, reserved_port
from tests.support.clusters import SECRET, RedisNode
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

LAYOUT = {
    "queue_order_strategy": "priority",
    "sep": ":",
    "priority_steps": [0, 4, 8],
    "unacked_key": "held",
    "unacked_index_key": "held_index",
    "fanout_prefix": "all-{db}.",
    "fanout_patterns": False,
}
BROADCAST = """
from kombu import Exchange, Queue
from kombu.common import Broadcast

app.conf.task_queues = [Queue("celery"), Broadcast("everyone")]
app.to_everyone = {"queue": "everyone", "declare": [Exchange("everyone", "fanout")]}
"""
TOPOLOGY = """
from kombu import Exchange, Queue, binding

built_in = Exchange("amq.topic", "topic")
by_header = Exchange("by-header", "headers", arguments={"alternate-exchange": "amq.fanout"})
app.conf.task_queues = [
    Queue("celery", consumer_arguments={"x-priority": 3}),
    Queue("several", [binding(Exchange("a"), "one"), binding(built_in, "two.*")]),
    Queue("matched", by_header, binding_arguments={"x-match": "all", "tenant": "t"}),
    Queue("own", Exchange("brief", auto_delete=True), "own", durable=False, exclusive=True),
    Queue("given", no_declare=True),
]
"""


def our_worker(project, app, name, *options):
    arguments = "-A", app.main, "worker", "-c", "1", "-l", "info", "-n", name, *options
    worker = project.start(OURS, *arguments)
    worker.wait_for_log(" ready.")
    return worker


def workers_of(journal, token, count):
    journal.wait_for(token, count)
    return sorted(run["worker"] for run in journal.runs(token))


def test_redis_with_another_layout_through_a_socket(stack, tmp_path_factory, project, journal):
    path = tmp_path_factory.mktemp("s") / "r"
    node = RedisNode(stack, SECRET, ['save ""', f"unixsocket {path}"])
    app = project.app(
        f"redis+socket://:{SECRET}@{path}?virtual_host=0",
        library=CELERY,
        broker_transport_options=LAYOUT,
        control_exchange="orders",
        event_exchange="news",
        worker_direct=True,
        worker_prefetch_multiplier=1,
    )
    sent = [("b", 9), ("a", 5), ("b", 4), ("a", 3), ("a", 0), ("b", 0), ("b", 0)]
    ids = [app.send_task("record", ["order"], queue=q, priority=p).id for q, p in sent]
    events = stack.enter_context(node.client.pubsub(ignore_subscribe_messages=True))
    events.subscribe("all-0.news")
    our_worker(project, app, "w@test", "-Q", "b,a")
    journal.wait_for("order", len(sent))
    assert [ids.index(run["id"]) for run in journal.runs("order")] == [5, 6, 3, 4, 2, 1, 0]
    assert wait_until(lambda: events.get_message(timeout=1))
    assert app.control.ping(limit=1, timeout=30) == [{"w@test": {"ok": "pong"}}]

    app.send_task("record", ["later"], queue="a", priority=4, countdown=3600)
    wait_until(lambda: node.client.exists("celery-wire.parked.a:4"))
    app.send_task("hold", ["direct"], exchange="C.dq2", routing_key="w@test")
    journal.wait_for("direct")
    assert (node.client.hlen("held"), node.client.exists("unacked")) == (2, 0)
    _, output = project.run(OURS, "-A", app.main, "queues", "--json", "-Q", "a,w@test.dq2")
    assert [(row["parked"], row["running"]) for row in json.loads(output)] == [(1, 0), (0, 1)]


def test_a_worker_reads_from_a_list_of_servers_and_writes_to_another(stack, project, journal):
    first, second, writer = (RedisNode(stack, SECRET, ['save ""']) for _ in range(3))
    ports = stack.enter_context(reserved_port()), first.port, second.port, writer.port
    *read_urls, write_url = (f"redis://:{SECRET}@{LOOPBACK}:{port}/0" for port in ports)
    app = project.app(None, library=CELERY, broker_read_url=read_urls, broker_write_url=write_url)
    our_worker(project, app, "w@test")
    link = app.signature("record", ["next"], immutable=True)
    with app.connection_for_write(read_urls[1]) as connection:
        app.send_task("record", ["first"], link=link, connection=connection)
    wait_until(lambda: writer.client.llen("celery"))
    first.client.shutdown(nosave=True)
    second.client.lpush("celery", writer.client.rpop("celery"))
    journal.wait_for("next")


def test_a_broadcast_reaches_each_worker_and_leaves_nothing(broker_url, request, project, journal):
    app = project.app(broker_url, None, BROADCAST, CELERY)
    ours = [our_worker(project, app, f"{name}@test") for name in "ab"]
    everyone = ["a@test", "b@test", "theirs@test"]

    def send(name, token, **options):
        app.send_task(name, [token], **app.to_everyone, **options)

    # More than any prefetch holds, so these would block the others if they counted.
    for _ in range(150):
        send("record", "never", countdown=3600)
    # Only now, since on RabbitMQ 4 they do block Celery's worker.
    theirs = project.worker(app, "-n", "theirs@test")
    wait_until(lambda: len(app.control.ping(limit=3)) == 3)
    send("record", "soon", countdown=1)
    send("hold", "held")
    assert workers_of(journal, "held", 3) == everyone
    # A worker must not cancel its consumer when it holds a task for long.
    wait_until(lambda: time.time() > journal.runs("held")[-1]["time"] + 2)
    send("record", "after")
    journal.release("held")
    assert workers_of(journal, "soon", 3) == workers_of(journal, "after", 3) == everyone

    send("unknown", "")
    ours[0].wait_for_log("uarantine")
    assert ours[0].stop() == 0
    ours[1].wait_for_log("uarantine")
    if broker_url.startswith("redis"):
        ours[1].kill()
        with redis.from_url(broker_url) as client:
            left = [key.decode() for key in client.keys("*bcast*")]
            assert client.scard("_kombu.binding.everyone") == 1  # That of Celery's worker.
    else:
        vhost = request.getfixturevalue("vhost")
        ours[1].kill()
        theirs.kill()
        wait_until(lambda: not any(name.startswith("bcast") for name in vhost.names("queues")))
        left = [name for name in vhost.names("queues") if "bcast" in name]
    assert left
    assert all(name.startswith("celery-wire.quarantine") for name in left)
    assert not journal.runs("never")


def test_rabbitmq_gets_the_declarations_that_kombu_makes(amqp_url, vhost, project, journal):
    app = project.app(
        amqp_url, None, TOPOLOGY, CELERY, broker_login_method="AMQPLAIN", worker_direct=True
    )
    queues = app.amqp.queues
    with app.connection_for_write() as connection:
        channel = connection.default_channel
        channel.queue_declare(
            "given", durable=True, auto_delete=False, arguments={"x-max-length": 9}
        )
        for queue in queues.values():
            queue(channel).declare()
        by_kombu = vhost.topology()
        for name in queues.keys() - {"given"}:
            channel.queue_delete(name)
        for name in ("a", "by-header", "celery"):
            channel.exchange_delete(name)
    worker = our_worker(project, app, "w@test")
    assert by_kombu <= vhost.topology()

    routes = [("a", "one"), ("amq.topic", "two.x"), ("by-header", "k"), ("brief", "own")]
    routes += [("C.dq2", "w@test"), ("", "given")]

    def send(token, exchange, key):
        message = app.amqp.as_task_v2(token, "record", [token])
        with app.producer_or_acquire() as producer:
            headers = message.headers | {"tenant": "t"}
            producer.publish(message.body, key, exchange=exchange, headers=headers)

    for number, route in enumerate(routes):
        send(f"routed{number}", *route)
        journal.wait_for(f"routed{number}")

    ask = {"reply": True, "limit": 1, "timeout": 30}
    described = app.control.broadcast("active_queues", **ask)[0]["w@test"]
    described = {queue["name"]: queue for queue in described}
    for name, queue in queues.items():
        for field in (
            "durable",
            "exclusive",
            "auto_delete",
            "binding_arguments",
            "consumer_arguments",
        ):
            assert described[name][field] == getattr(queue, field)
    assert {each["routing_key"] for each in described["several"]["bindings"]} == {"one", "two.*"}

    app.control.cancel_consumer("own", **ask)
    wait_until(lambda: "own" not in vhost.names("queues"))
    app.control.broadcast("add_consumer", {"queue": "own"}, **ask)
    send("again", "brief", "own")
    journal.wait_for("again")
    assert project.run(OURS, "-A", app.main, "queues", "-t", "0")[0] == 0
    assert worker.stop() == 0
    assert not [name for name in vhost.names("queues") if name.endswith("own")]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("durable=False", "neither durable nor exclusive"), ("no_declare=True", "no queue 'q'")],
)
def test_a_queue_that_rabbitmq_cannot_give_stops_the_worker(
    flag, cause, amqp_url, rabbitmq_server, project
):
    if "durable" in flag and tuple(map(int, rabbitmq_server.version.split("."))) < (4, 3):
        pytest.skip("this RabbitMQ allows transient queues")
    source = f"from kombu import Queue\napp.conf.task_queues = [Queue('q', {flag})]"
    app = project.app(amqp_url, None, source, CELERY)
    status, output = project.run(OURS, "-A", app.main, "worker", "-c", "1")
    assert status != 0
    assert cause in output
