"""What a check of a broker finds, and that it leaves the broker as it was."""

import pytest

from celery_conform.servers.base import LOOPBACK, reserved_port
from celery_wire import App
from celery_wire.brokers.diagnosis import diagnose, diagnose_redis_server
from celery_wire.protocol.routing import Exchange, Queue
from celery_wire.settings import Settings
from tests.support.clusters import SECRET, RedisNode

QUEUES = [Queue("celery")]


def faults(url, queues=QUEUES, **settings):
    """The texts of the warnings, and those of the errors."""
    findings = diagnose(Settings(broker_url=url, **settings), queues)
    assert SECRET not in repr(findings)
    return [
        " | ".join(f.text for f in findings if f.level == level) for level in ("warning", "error")
    ]


@pytest.mark.parametrize("scheme", ["redis", "amqp", "other"])
def test_a_broker_that_is_not_there(scheme):
    with reserved_port() as port:
        _, errors = faults(f"{scheme}://user:{SECRET}@{LOOPBACK}:{port}/0")
    assert f"{LOOPBACK}:{port}" in errors


def test_redis(stack):
    node = RedisNode(stack, SECRET, ['save ""', "maxmemory 100mb", "maxmemory-policy allkeys-lru"])
    url, client = f"redis://app:{SECRET}@{LOOPBACK}:{node.port}/0", node.client

    def permit(rules):
        client.execute_command("ACL", "SETUSER", "app", "reset", "on", f">{SECRET}", *rules.split())

    permit("~* &* +@all")
    warnings, errors = faults(url)
    assert ("whole queues" in warnings, "loses everything" in warnings, errors) == (True, True, "")
    assert [f.level for f in diagnose_redis_server(url, "results")] == ["ok", "warning", "warning"]
    client.config_set("maxmemory-policy", "noeviction")
    client.config_set("appendonly", "yes")
    assert faults(url) == ["", ""]
    assert client.keys() == []

    client.set("celery", "text")
    assert "holds a string" in faults(url)[1]
    client.delete("celery")
    permit("~* &* +@all -xadd")
    assert "XADD" in faults(url)[1]
    permit("~celery* ~unacked* ~_kombu.* ~*.pidbox resetchannels +@all -@admin -@dangerous")
    warnings, errors = faults(url)
    assert ("unheard" in warnings, "INFO" in warnings, errors) == (True, True, "")
    assert "'other'" in faults(url, [Queue("other")])[1]
    assert "WRONGPASS" in faults(url, broker_write_url=url.replace(SECRET, f"{SECRET}2"))[1]


def test_rabbitmq(amqp_url, vhost):
    empty = vhost.topology()
    assert faults(amqp_url) == ["", ""]
    assert "no_declare" in faults(amqp_url, [Queue("q", no_declare=True)])[1]
    faults(amqp_url, [Queue("q", durable=False)])
    assert vhost.topology() == empty

    app = App(broker=amqp_url)
    app.send_task("echo")
    app.close()
    before = vhost.topology()
    assert faults(amqp_url) == ["", ""]
    assert "x-max-priority" in faults(amqp_url, [Queue("celery", max_priority=5)])[1]
    assert "'type'" in faults(amqp_url, [Queue("celery", Exchange("celery", "topic"))])[1]

    vhost.permit_only(r"^(?!celery-wire\.)")
    warnings, errors = faults(amqp_url)
    assert ("'celery-wire." in warnings, errors) == (True, "")
    for right in ("configure", "write", "read"):
        vhost.permit_only(".*", **{right: "^(?!new$)"})
        assert faults(amqp_url, [Queue("new")])[1].endswith(f"may not {right} 'new'")
    vhost.permit_only("^(?!.*pidbox)")
    assert "control commands" in faults(amqp_url)[1]
    vhost.permit_only(".*")
    assert (vhost.topology(), vhost.ready("celery")) == (before, 1)
