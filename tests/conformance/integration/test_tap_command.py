"""`celery-conform tap`, beside real brokers."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import pika
import pytest
import redis
import requests
from celery import Celery
from click.testing import CliRunner

from celery_conform.cli import main
from tests.support.captured_messages import BODY, envelope, event, result

COMMAND = [sys.executable, "-c", "from celery_conform.cli import main; main()", "tap"]


@pytest.fixture
def tap():
    with ExitStack() as stack:

        def start(*arguments):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen([*COMMAND, *arguments], **pipes))
            stack.callback(process.kill)
            process.greeting = process.stderr.readline().decode()
            assert process.greeting.startswith("Watching"), process.stdout.read()
            return process

        yield start


def output(process):
    return process.communicate(timeout=60)[0].decode()


@pytest.fixture
def channel(amqp_url):
    with closing(pika.BlockingConnection(pika.URLParameters(amqp_url))) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def api(rabbitmq_server, amqp_url):
    def call(method, collection, body=None):
        with requests.Session() as session:
            session.trust_env = False
            url = f"{rabbitmq_server.management_url}/api/{collection}/{amqp_url.rpartition('/')[2]}"
            response = session.request(method, url, json=body, timeout=30)
        response.raise_for_status()
        return response

    return call


def publish(channel, exchange, key, body, **headers):
    properties = pika.BasicProperties(
        "application/json", headers=headers, correlation_id="a", delivery_mode=2
    )
    channel.basic_publish(exchange, key, json.dumps(body), properties)


def send_with_celery(url):
    with Celery(broker=url, set_as_current=False) as app:
        app.send_task("proj.add", ['a "b" \\ é'], task_id="first", compression="zlib")
        app.control.revoke("second")


def test_shows_celery_on_redis_and_consumes_nothing(tap, redis_url):
    process = tap(redis_url, "--count=2")
    send_with_celery(redis_url)
    text = output(process)
    assert ': task proj.add first\n    [["a \\"b\\" \\\\ é"], {}' in text
    assert ": control request revoke\n" in text
    assert (process.returncode, text.splitlines()[-1]) == (0, "2 ok")
    with redis.Redis.from_url(redis_url) as client:
        assert client.llen("celery") == 1


def test_shows_scripts_and_only_its_own_database(tap, redis_server, redis_url):
    process = tap(redis_url, "--count=4")
    with redis_server.isolated() as other, redis.Redis.from_url(other) as client:
        client.lpush("celery", "elsewhere")
    with redis.Redis.from_url(redis_url) as client:
        client.lpush("shopping", "milk")
        script = "redis.call('SET', KEYS[1], ARGV[1], 'EX', 60)"
        client.eval(script, 1, "celery-task-meta-a", json.dumps(result(result='é "x"\n')))
        client.set("celery-task-meta-b", json.dumps(result()))
        client.rpush("celery", json.dumps(envelope()), b"\xff")
    text = output(process)
    assert "SET celery-task-meta-a: result SUCCESS a" in text
    assert '"result": "é \\"x\\"\\n"' in text
    ids = [line.split(":")[0].strip() for line in text.splitlines() if line.startswith(" " * 6)]
    assert ids == ["RESULT-001", "REDIS-002", "REDIS-001"]
    assert (process.returncode, text.splitlines()[-1]) == (1, "1 ok, 3 failed")


def test_the_firehose_shows_each_message_once(tap, amqp_url, channel, api):
    api("PUT", "vhosts", {"tracing": True})
    channel.exchange_declare("celery.pidbox", "fanout")
    process = tap(amqp_url, "--count=3")
    send_with_celery(amqp_url)
    publish(
        channel, "amq.direct", "nowhere", BODY, **envelope(headers={"task": b"\xff"})["headers"]
    )
    text = output(process)
    assert text.count(": control request revoke\n") == text.count(": task proj.add first\n") == 1
    assert "AMQP-003" in text
    assert "AMQP-004" in text
    assert text.endswith("2 ok, 1 failed\n")
    assert channel.queue_declare("celery", passive=True).method.message_count == 1


def test_bindings_work_without_the_firehose(tap, amqp_url, channel):
    channel.exchange_declare("celeryev", "topic", durable=True)
    process = tap(amqp_url, "--count=2", "--bind", "amq.topic", "jobs.#")
    assert "only while the firehose is on" in process.greeting
    assert "celery.pidbox does not exist" in process.greeting
    assert "guest:***@" in process.greeting
    publish(channel, "amq.topic", "jobs.add", BODY, **envelope()["headers"])
    publish(channel, "celeryev", "task.multi", [event()])
    text = output(process)
    assert "amq.topic jobs.add: task proj.add a" in text
    assert "celeryev task.multi: event task-started" in text
    assert text.endswith("2 ok\n")


def test_binds_to_an_exchange_that_appears_later(tap, amqp_url, channel):
    process = tap(amqp_url, "--count=1")
    channel.exchange_declare("celeryev", "topic", durable=True)
    for _ in range(300):
        publish(channel, "celeryev", "task.started", event())
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
            break
    assert ": event task-started\n" in output(process)


def test_ends_with_its_score_on_sigterm(tap, broker_url):
    process = tap(broker_url)
    process.terminate()
    assert (output(process), process.returncode) == ("No messages\n", 0)


def test_leaves_nothing_on_rabbitmq(tap, amqp_url, api):
    def names(collection):
        return [item["name"] for item in api("GET", collection).json()]

    exchanges = names("exchanges")
    process = tap(amqp_url)
    assert len(names("queues")) == 1
    process.send_signal(signal.SIGINT)
    assert (output(process), process.returncode) == ("No messages\n", 0)
    assert (names("queues"), names("exchanges")) == ([], exchanges)


def test_a_refused_login_hides_the_password(broker_url):
    scheme, _, rest = broker_url.partition("://")
    url = f"{scheme}://nobody:s3cret@{rest.rpartition('@')[2]}"
    run = subprocess.run([*COMMAND, url], capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (2, "")
    assert f"ERROR {scheme}://nobody:***@" in run.stdout
    assert "s3cret" not in run.stdout


@pytest.mark.parametrize("form", ["redis://:s3cret/x@{}", "http://u:s3cret@{}", "u:s3cret@{}"])
def test_a_wrong_url_is_not_repeated(form, redis_url):
    run = CliRunner().invoke(main, ["tap", form.format(redis_url.partition("://")[2])])
    assert run.exit_code == 2
    assert "expected redis://" in run.output
    assert "s3cret" not in run.output
