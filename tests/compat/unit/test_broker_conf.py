"""A Celery app's broker settings in our terms, held against the installed Celery and kombu."""

import inspect
import ssl
from types import SimpleNamespace

import amqp
import pytest
from celery import Celery
from celery.app.defaults import DEFAULTS
from hypothesis import given
from hypothesis import strategies as st
from kombu import Exchange, Queue
from kombu.transport.redis import Channel, SentinelChannel

from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.options import read_options
from celery_wire.compat.celery import broker_conf
from celery_wire.compat.celery.transport_options import TRANSPORT_OPTIONS
from celery_wire.settings import load_settings

AMQP, REDIS = "amqp://a.invalid", "redis://a.invalid"


def celery_app(url=REDIS, options=None, **settings):
    """Nothing connects to its broker."""
    app = Celery("shop", set_as_current=False)
    app.conf.update(broker_url=url, broker_transport_options=options or {}, **settings)
    return app


def settings_of(*arguments, **settings):
    app = celery_app(*arguments, **settings)
    assert list(broker_conf.refusals(app)) == []
    return load_settings(broker_conf.translate(app))


def test_every_setting_of_celerys_is_in_the_table():
    theirs = {name for name in DEFAULTS if name.startswith(("broker_", "control_", "event_"))}
    assert theirs | {"worker_direct"} <= broker_conf.SETTINGS.keys()


def test_every_transport_option_of_kombus_is_in_the_table():
    assert {*Channel.from_transport_options} <= TRANSPORT_OPTIONS["redis"].keys()
    assert {*SentinelChannel.from_transport_options} <= TRANSPORT_OPTIONS["sentinel"].keys()
    arguments = inspect.signature(amqp.Connection).parameters.keys() - {"kwargs"}
    assert arguments <= TRANSPORT_OPTIONS["amqp"].keys()


@pytest.mark.parametrize(
    ("url", "settings", "ours"),
    [
        (None, {}, "amqp://localhost/?heartbeat=120"),
        ("pyamqp://u:p%40@a:1/v%2Fw?heartbeat=7", {}, "amqp://u:p%40@a:1/v%2Fw?heartbeat=7"),
        ("amqp://a//", {"options": {"heartbeat": 3}}, "amqp://a/?heartbeat=3"),
        (
            None,
            {"broker_host": "a", "broker_port": 1, "broker_user": "u", "broker_vhost": "v"},
            "amqp://u:@a:1/v?heartbeat=120",
        ),
        (None, {"broker_host": "a", "broker_transport": "redis"}, "redis://a/0"),
        ("redis://a/2", {"broker_password": "p/"}, "redis://:p%2F@a/2"),
        ("redis://[::1]:1", {"options": {"client_name": "c"}}, "redis://[::1]:1/0?client_name=c"),
        (["redis://a/1", "redis://b:2/1"], {}, "redis://a/1;redis://b:2/1"),
        ("amqp://a/v;amqp://b/v", {}, "amqp://a/v?heartbeat=120;amqp://b/v?heartbeat=120"),
        ("redis+socket:///r.sock?virtual_host=3", {}, "redis+socket:///r.sock?virtual_host=3"),
        ("redis+socket://:p@/r.sock", {}, "redis+socket://:p@/r.sock?virtual_host=0"),
    ],
)
def test_the_url_is_where_kombu_would_connect(url, settings, ours):
    assert settings_of(url, **settings).broker_url == ours


def test_celerys_environment_variables_name_the_urls(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_READ_URL", "redis://reader")
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://other")
    ours = settings_of()
    assert (ours.broker_url, ours.broker_write_url) == ("redis://reader/0", "redis://other/0")


@pytest.mark.parametrize(
    ("tls", "cert_reqs", "checked_name"),
    [
        (True, ssl.CERT_REQUIRED, None),
        ({"server_hostname": None}, ssl.CERT_REQUIRED, "a.invalid"),
        ({"server_hostname": "b", "cert_reqs": ssl.CERT_OPTIONAL}, ssl.CERT_REQUIRED, "b"),
        ({"cert_reqs": ssl.CERT_NONE}, ssl.CERT_NONE, None),
    ],
)
def test_rabbitmq_is_verified_as_py_amqp_verifies_it(tls, cert_reqs, checked_name):
    (node,) = Address(settings_of(AMQP, broker_use_ssl=tls).broker_url, 5).nodes
    assert node["ssl"] == {"cert_reqs": cert_reqs, "server_hostname": checked_name}


@pytest.mark.parametrize(
    ("url", "tls", "cert_reqs"),
    [
        (REDIS, True, None),
        (REDIS, {"ssl_cert_reqs": ssl.CERT_REQUIRED}, "required"),
        ("rediss://a", False, "none"),
        ("rediss://a?ssl_cert_reqs=CERT_REQUIRED", False, "required"),
    ],
)
def test_redis_is_verified_as_kombu_verifies_it(url, tls, cert_reqs):
    options = read_options("broker", settings_of(url, broker_use_ssl=tls).broker_url, 5)
    assert (options.uses_tls, options.connection.get("ssl_cert_reqs")) == (
        bool(cert_reqs),
        cert_reqs,
    )


def test_sentinels_get_their_own_options():
    given = {"master_name": "m", "min_other_sentinels": 2, "sentinel_kwargs": {"password": "s"}}
    url = settings_of(["sentinel://:p@a/1", "sentinel://b:1"], given).broker_url
    options = read_options("broker", url, 5)
    sentinels = options.sentinels
    assert (options.database, options.connection["password"]) == (1, "p")
    assert sentinels.addresses == [("a", 26379), ("b", 1)]
    assert (sentinels.min_others, sentinels.connection["password"]) == (2, "s")


@given(st.lists(st.integers(0, 20), min_size=1), st.text(min_size=1), st.integers(-5, 30))
def test_the_priority_lists_are_kombus(steps, separator, priority):
    keys = Keys(settings_of(options={"priority_steps": steps, "sep": separator}))
    theirs = SimpleNamespace(priority_steps=steps, sep=separator)
    theirs.priority = lambda number: Channel.priority(theirs, number)
    assert keys.list("q", priority) == Channel._q_for_pri(theirs, "q", min(max(priority, 0), 9))
    assert [*keys.lists("q")] == [*dict.fromkeys(Channel._q_for_pri(theirs, "q", s) for s in steps)]


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({}, 2960),
        ({"broker_connection_max_retries": 3}, 12),
        ({"broker_connection_max_retries": None}, 2**31),
        ({"broker_connection_retry_on_startup": False}, 0.001),
    ],
)
def test_a_starting_worker_waits_for_its_broker_as_long_as_celerys(settings, seconds):
    assert settings_of(**settings).broker_startup_timeout == seconds


@pytest.mark.parametrize(
    ("url", "settings", "named"),
    [
        ("memory://", {}, "broker_transport"),
        ("redis://:secret@a?colour=red", {}, "broker_url"),
        ("redis://:secret@a:port", {}, "broker_url"),
        ("sentinel://:secret@a", {}, "broker_transport_options"),
        (REDIS, {"broker_write_url": AMQP}, "broker_write_url"),
        (REDIS, {"task_queues": [Queue("q", Exchange("e", "headers"))]}, "task_queues"),
        (REDIS, {"broker_use_ssl": {"ssl_validate_ocsp": True}}, "broker_use_ssl"),
        (AMQP, {"task_queues": [Queue("")]}, "task_queues"),
        (AMQP, {"broker_password": lambda: "secret"}, "broker_password"),
        (AMQP, {"broker_login_method": "GSSAPI"}, "broker_login_method"),
        (AMQP, {"broker_use_ssl": {"context": {"cafile": "a"}}}, "broker_use_ssl"),
        (AMQP, {"options": {"host": "b"}}, "broker_transport_options['host']"),
    ],
)
def test_what_cannot_work_is_refused_by_name(url, settings, named):
    (refusal,) = broker_conf.refusals(celery_app(url, **settings))
    assert refusal.startswith(f"{named}: ")
    assert "secret" not in refusal


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({}, []),
        ({"options": {"confirm_publish": True, "max_retries": 3, "ack_emulation": True}}, []),
        ({"broker_connection_max_retries": None}, []),
        ({"options": {"ack_emulation": False}}, ["broker_transport_options['ack_emulation']"]),
        ({"options": {"other": 1}}, ["broker_transport_options['other']"]),
        ({"broker_connection_retry": False}, ["broker_connection_retry"]),
        ({"broker_failover_strategy": "shuffle"}, ["broker_failover_strategy"]),
        ({"task_queues": [Queue("q", no_ack=True)]}, ["no_ack of the queue 'q'"]),
    ],
)
def test_what_differs_is_named(settings, named):
    differences = broker_conf.ignored_options(celery_app(**settings))
    assert [each.partition(": ")[0] for each in differences] == named
