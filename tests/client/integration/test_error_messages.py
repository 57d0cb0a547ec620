"""Each mistake gets one error that names its cause, and none shows a password."""

import logging
import traceback
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import urlsplit

import pytest
import redis

from celery_conform.servers.base import reserved_port
from celery_wire import (
    App,
    BackendUnavailable,
    BrokerUnavailable,
    ConfigurationError,
    EncodeError,
    Queue,
    SendRefused,
)
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT

PASSWORD = "hunter2"


def with_password(url, user="someone"):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{user}:{PASSWORD}@{parts.hostname}:{parts.port}").geturl()


@pytest.fixture
def raises(caplog):
    caplog.set_level(logging.DEBUG)

    @contextmanager
    def raises(kind, cause):
        with pytest.raises(kind, match=cause) as raised:
            yield
        shown = "".join(traceback.format_exception(raised.value))
        assert shown.count("Traceback") == 1
        assert PASSWORD not in shown + caplog.text

    return raises


@pytest.fixture(params=["redis", "amqp"])
def dead_url(request):
    with reserved_port() as port:
        yield with_password(f"{request.param}://127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://u:{}@host", "must start with"),
        ("u:{}@host", "must start with"),
        ("redis:/u:{}@host", "must start with"),
        ("redis://u:{}", "host or port"),
        ("redis://:{}/0", "host or port"),
        ("amqp://u:{}@host:port", "host or port"),
        ("amqp://u:{}@[::1", "host or port"),
        ("amqp://u:{}@two..dots", "host or port"),
        ("redis://u:{}@two..dots", "host or port"),
        ("amqp://u:{}/x@host", "percent-encode"),
        ("amqp://u:x#{}@host", "percent-encode"),
        ("redis://u:x?{}@host", "percent-encode"),
        ("redis://u:x@{}?y@host", "percent-encode"),
        ("amqp://u:x@y?{}=z@host", "percent-encode"),
        ("redis://u:{}@host/first", "database number"),
        ("redis://host?password={}&colour=red", "colour"),
        ("redis://host/0?password=a@{}", "percent-encode"),
        ("amqp://u:{}@host?ssl_ca_certs=ca.pem", "no option 'ssl_ca_certs'"),
        ("amqps://u:{}@host?ssl_ca_certs=absent.pem", "no file 'absent.pem'"),
        ("rediss://u:{}@host?ssl_ca_certs=absent.pem", "no file 'absent.pem'"),
        ("amqp://u:{}@host?heartbeat=often", "whole seconds"),
    ],
)
def test_a_bad_url(raises, url, cause):
    with raises(ConfigurationError, cause):
        _ = App(broker=url.format(PASSWORD)).broker


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task_serialiser": "json"}, "did you mean 'task_serializer'"),
        ({"task_time_limit": -1}, "task_time_limit"),
        ({"task_routes": {"*": {"qeue": "a"}}}, "did you mean 'queue'"),
        ({"task_serializer": "pickle"}, "pickle is refused"),
        ({"result_serializer": "pickle"}, "pickle is refused"),
        ({"accept_content": ["json", "application/x-python-serialize"]}, "pickle is refused"),
    ],
)
def test_a_bad_setting(raises, settings, cause):
    with raises(ConfigurationError, cause):
        App(broker=with_password("redis://host:1"), **settings)


@pytest.mark.parametrize(
    ("argument", "options", "kind", "cause"),
    [
        (object(), {}, EncodeError, "echo.*object"),
        ({1, 2}, {"serializer": "msgpack"}, EncodeError, "echo.*set"),
        (1, {"eta": datetime(2030, 1, 1)}, ConfigurationError, "eta=.* has no time zone"),
        (1, {"expires": datetime(2030, 1, 1)}, ConfigurationError, "expires=.* has no time zone"),
        (1, {"serializer": "pickle"}, ConfigurationError, "pickle is refused"),
        (1, {"count_down": 1}, ConfigurationError, "did you mean 'countdown'"),
        (1, {"headers": {"a": object()}}, EncodeError, "headers"),
    ],
)
def test_a_bad_call(redis_url, project, raises, argument, options, kind, cause):
    with raises(kind, cause):
        project.app(redis_url).tasks["echo"].apply_async([argument], **options)


def test_an_unreachable_broker(dead_url, raises):
    with raises(BrokerUnavailable, f"{urlsplit(dead_url).port}.*refused"):
        App(broker=dead_url).send_task("echo")


def test_an_unreachable_result_store(raises):
    with reserved_port() as port, raises(BackendUnavailable, f"{port}.*refused"):
        App(backend=with_password(f"redis://127.0.0.1:{port}")).AsyncResult("any").get()


def test_a_broker_that_never_answers(broker_url, proxy_to, raises):
    proxy = proxy_to(broker_url)
    proxy.silence()
    with raises(BrokerUnavailable, "no answer|Timeout"):
        App(broker=with_password(proxy.url), broker_timeout=0.2).send_task("echo")


def test_a_wrong_password(broker_url, raises):
    with raises(BrokerUnavailable, "ACCESS_REFUSED|invalid username-password"):
        App(broker=with_password(broker_url), broker_timeout=TIMEOUT).send_task("echo")


def test_a_full_queue_refuses_a_send(amqp_url, project, raises):
    full = Queue("celery", queue_arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    app = project.app(amqp_url, task_queues=[full])
    app.send_task("echo")
    with raises(SendRefused, "full"):
        app.send_task("echo")
    app.send_task("echo", queue="other")


def test_a_key_of_another_type_refuses_a_send(redis_url, project, raises):
    with redis.from_url(redis_url) as client:
        client.set("celery", "not a list")
    with raises(SendRefused, "WRONGTYPE"):
        project.app(redis_url).send_task("echo")


def test_a_worker_gives_up_on_a_broker_that_was_never_there(dead_url, project):
    app = project.app(dead_url, broker_startup_timeout=0.2)
    status, output = project.run(OURS, "-A", app.main, "worker", "-c", "1", "-l", "debug")
    assert status == 1
    assert output.splitlines()[-1].startswith("Error: cannot use the broker at")
    assert "Traceback" not in output
    assert PASSWORD not in output


def test_a_debug_log_has_no_password(amqp_url, redis_url, proxy_to, project):
    with redis.from_url(redis_url) as client:
        client.execute_command(
            "ACL", "SETUSER", "logged", "on", f">{PASSWORD}", "~*", "&*", "+@all"
        )
    proxy = proxy_to(amqp_url)
    app = project.app(proxy.url, with_password(redis_url, "logged"))
    worker = project.worker(app, "-l", "debug")
    proxy.cut()
    worker.wait_for_log("The broker is back")
    app.send_task("fail").get(timeout=TIMEOUT, propagate=False)
    assert worker.stop() == 0
    shown = worker.log + repr([app, app.conf, app.broker, app.backend])
    assert PASSWORD not in shown
    assert f":{urlsplit(amqp_url).password}@" not in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("worker", "name the app with -A"),
        ("-A absent worker", "no module 'absent'"),
        ("-A empty worker", "holds no celery_wire.App"),
        ("-A bare:other worker", "celery_wire.App called 'other'"),
        ("-A bare worker", "no broker"),
        ("-A bare worker -c 0", "--concurrency"),
        ("-A typo worker", "unknown setting 'brokr'"),
        ("-A bare -b amqp://u:{}@host:port worker", "host or port"),
    ],
)
def test_a_bad_command(project, arguments, cause):
    project.write("empty", "")
    project.write("bare", "from celery_wire import App; app = App()")
    project.write("typo", "from celery_wire import App; app = App(brokr='')")
    status, output = project.run(OURS, *arguments.format(PASSWORD).split())
    assert status in (1, 2)
    assert cause in output.splitlines()[-1]
    assert "Traceback" not in output
    assert PASSWORD not in output
