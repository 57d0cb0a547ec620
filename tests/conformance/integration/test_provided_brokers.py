"""--redis-url and --amqp-url, on servers that these tests start."""

from contextlib import ExitStack

import pika
import pytest
import redis
import requests

from celery_conform import servers
from celery_conform.servers.provided import ProvidedRabbitMQ, ProvidedRedis
from tests.support.conform_command import ONE_CASE, report, results, run


@pytest.fixture
def own_redis():
    with (
        servers.start("redis", "local") as server,
        redis.Redis("127.0.0.1", port=server.port, db=1) as client,
    ):
        yield server.url, client


def test_a_redis_with_data_is_refused_and_kept(tmp_path, own_redis):
    url, client = own_redis
    client.set("mine", "precious")
    status, output = run(tmp_path, *ONE_CASE, f"--redis-url={url}", impl="reference")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "holds other data, in db1" in output
    assert client.get("mine") == b"precious"


def test_a_second_run_and_data_that_comes_later_are_refused(own_redis):
    url, client = own_redis
    with ExitStack() as stack:
        first = ProvidedRedis(url, stack)
        with pytest.raises(servers.ServerError, match="other clients"):
            ProvidedRedis(url, stack)
        client.set("mine", "precious")
        with pytest.raises(servers.ServerError, match="gained other data"), first.isolated():
            pass
    assert client.get("mine") == b"precious"


def test_a_run_leaves_redis_empty_and_does_not_restart_it(tmp_path, own_redis):
    url, client = own_redis
    client.config_set("requirepass", "secret")
    options = ["--broker=redis", f"--redis-url={url.replace('//', '//:secret@')}"]
    cases = "gives_each_task_its_own_id or restart_of_the_broker"
    status, output = run(tmp_path, *options, "-k", cases, impl="reference")
    assert status == 0, output
    assert sorted(each["outcome"] for each in results(tmp_path)) == ["pass", "unsupported"]
    assert report(tmp_path)["brokers"]["redis"]["origin"] == "provided"
    assert client.info("keyspace") == {}


def test_rabbitmq_is_used_while_empty_and_refused_with_a_queue(tmp_path):
    with servers.start("rabbitmq", "local") as server:
        options = [f"--amqp-url={server.url}", f"--amqp-management-url={server.management_url}"]
        status, output = run(
            tmp_path, *options, "--broker=rabbitmq", *ONE_CASE[1:], impl="reference"
        )
        assert status == 0, output
        hosts = requests.get(f"{server.management_url}/api/vhosts", timeout=60).json()
        assert [host["name"] for host in hosts] == ["/"]

        with pika.BlockingConnection(pika.URLParameters(server.url)) as connection:
            connection.channel().queue_declare("mine", durable=True)
            with pytest.raises(servers.ServerError, match="the queue 'mine'"):
                ProvidedRabbitMQ(server.url, server.management_url)
            connection.channel().queue_declare("mine", passive=True)
