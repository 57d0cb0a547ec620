"""A throwaway broker keeps namespaces apart, and keeps its data over a restart."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pika.exceptions
import pytest
import redis
import requests

from celery_conform import servers
from celery_conform.servers.redis_server import DATABASES
from tests.support.servers import TIMEOUT, is_listening, put, take, wait_until


def test_namespaces_used_at_once_from_threads_are_apart(server):
    all_have_put = Barrier(6)

    def visit(body):
        with server.isolated() as url:
            put(url, body)
            all_have_put.wait(TIMEOUT)
            return [take(url), take(url)]

    bodies = [b"%d" % number for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(visit, bodies)) == [[body, None] for body in bodies]


def test_a_namespace_is_cleaned_on_exit(server):
    with server.isolated() as url:
        put(url, b"left behind")
    if server.name == "redis":
        assert take(url) is None
    else:
        vhosts = requests.get(f"{server.management_url}/api/vhosts", timeout=TIMEOUT).json()
        assert [vhost["name"] for vhost in vhosts] == ["/"]


def test_a_restart_keeps_the_port_and_the_data(server):
    with server.isolated() as url:
        put(url, b"kept")
        server.restart()
        assert take(url) == b"kept"


def test_a_server_that_is_short_of_memory_takes_no_message(server):
    with server.isolated() as url:
        impatient = url if server.name == "redis" else f"{url}?blocked_connection_timeout=0.1"
        refusals = redis.OutOfMemoryError, pika.exceptions.ConnectionBlockedTimeout
        with server.short_of_memory(), pytest.raises(refusals):
            put(impatient, b"too much")
        put(url, b"later")


def test_a_killed_server_is_gone_until_resumed_with_its_data(server):
    with server.isolated() as url:
        put(url, b"kept")
        with server.isolated():
            server.stop(kill=True)
        wait_until(lambda: not is_listening(url))
        with pytest.raises(servers.ServerError, match="has exited"):
            server.check()
        server.resume()
        assert take(url) == b"kept"


def test_redis_drops_a_client_left_in_a_namespace(source, images):
    with servers.start("redis", source, images["redis"]) as server:
        with server.isolated() as url:
            straggler = redis.ConnectionPool.from_url(url).get_connection()
            straggler.send_command("PING")
            assert straggler.read_response() == b"PONG"
        with pytest.raises(redis.ConnectionError):
            straggler.read_response()


def test_redis_databases_run_out_with_a_clear_error_and_come_back(source, images):
    with servers.start("redis", source, images["redis"]) as server:
        with ExitStack() as stack:
            urls = {stack.enter_context(server.isolated()) for _ in range(DATABASES - 1)}
            with pytest.raises(servers.ServerError, match="databases are in use"):
                stack.enter_context(server.isolated())
        with server.isolated() as url:
            assert url in urls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"broker": "kafka"}, "Unknown broker 'kafka'"),
        ({"broker": "redis", "source": "cloud"}, "Unknown source 'cloud'"),
        ({"broker": "redis", "source": "local", "image": "redis:7"}, "redis:7 needs Docker"),
        ({"broker": "redis", "source": "docker", "tls": servers.Tls("a", "b", "c")}, "Only local"),
    ],
)
def test_impossible_requests_are_refused(arguments, message):
    with pytest.raises(servers.ServerError, match=message), servers.start(**arguments):
        pass


@pytest.mark.parametrize("server", ["rabbitmq"], indirect=True)
def test_rabbitmq_counts_a_claimed_message_until_it_is_acknowledged(server):
    with server.isolated() as url, pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare("a/b", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "a/b", b"claimed")
        claim, _, _ = channel.basic_get("a/b")
        assert server.count_messages(url, "a/b") == 1
        channel.basic_ack(claim.delivery_tag)
        channel.queue_declare("a/b", passive=True)
        assert server.count_messages(url, "a/b") == 0
