"""A key prefix on Redis: channels, bindings, replies and retries have it too.

The suite's own connection uses only prefixed names, so it misses whatever lacks the prefix.
"""

from celery_conform.cases import checks, checks_command
from celery_conform.cases.samples import ROUTED_QUEUES
from celery_conform.cases.test_controller import ping_one
from celery_conform.cases.test_worker_brokers import assert_binds
from celery_conform.drivers.broadcasts import EventLog
from celery_conform.drivers.probe import retries, returns
from celery_conform.wire.messages import new_id

PREFIX = "app1"


@checks_command("REDIS-026")
def test_answers_a_ping(harness):
    assert harness.node(key_prefix=PREFIX).command("ping") == {"ok": "pong"}


@checks_command("REDIS-026", needs=["revoke"])
def test_obeys_a_revoke(harness):
    node = harness.node(key_prefix=PREFIX)
    task = node.prepare()
    node.command("revoke", task_id=task.id)
    task.send().never_runs()


@checks("REDIS-026", needs=["events"])
def test_sends_task_events(harness):
    node = harness.node(key_prefix=PREFIX, task_events=True)
    node.events.forget()
    node.event("task-succeeded", uuid=node.send().id)


@checks("REDIS-026", needs=["heartbeats"])
def test_sends_heartbeats(harness):
    harness.node(key_prefix=PREFIX).event("worker-heartbeat")


@checks("REDIS-020", needs=["rpc-results"])
def test_replies_with_a_result(harness):
    task = harness.worker(key_prefix=PREFIX, results="rpc").send()
    assert task.result()["result"] == task.value


@checks("REDIS-020", needs=["retry"])
def test_sends_a_retry(harness):
    harness.worker(key_prefix=PREFIX).send(retries(), returns(None)).runs(2)


@checks("REDIS-020", needs=["priority"])
def test_reads_a_priority_list(harness):
    task = harness.worker(key_prefix=PREFIX).prepare()
    task.message.properties["priority"] = 6
    task.send().runs()


@checks("REDIS-020", needs=["routing"])
def test_writes_its_bindings(harness):
    worker = harness.worker(key_prefix=PREFIX, queues=ROUTED_QUEUES)
    assert_binds(worker, "office", ["report", "", "reports"])


@checks("REDIS-019", needs=["routing"])
def test_routes_by_the_bindings_of_a_peer(harness):
    producer = harness.producer(key_prefix=PREFIX, queues=ROUTED_QUEUES)
    producer.wire.bind("invoices", "office", "invoice")
    producer.submit("marker", exchange="office", routing_key="invoice")
    assert producer.take("invoices").arguments[0] == ["marker"]


@checks("REDIS-027", needs=["events"])
def test_sends_task_sent(harness):
    producer = harness.producer(key_prefix=PREFIX, sent_events=True)
    events = EventLog.of(producer.wire)
    id = producer.send().headers["id"]
    producer.adapter.until(lambda: events.find("task-sent", uuid=id), "the event task-sent")


@checks("REDIS-028")
def test_sends_a_command_and_collects_the_reply(harness):
    ping_one(harness.controller(key_prefix=PREFIX))


@checks("REDIS-029")
def test_receives_events(harness):
    monitor = harness.monitor(key_prefix=PREFIX)
    event = monitor.event("task-started", uuid=new_id())
    monitor.publish(event)
    monitor.gives(event)
