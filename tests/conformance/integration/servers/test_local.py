"""Brokers as local processes: installing them, TLS and failed starts."""

import os
import ssl
import subprocess
import sys
from urllib.parse import urlencode

import pika.exceptions
import psutil
import pytest
import redis
import trustme

from celery_conform import servers
from celery_conform.servers.builds import VERSIONS
from celery_conform.servers.install import installed
from tests.support.servers import TIMEOUT, put, take

REFUSALS = (ssl.SSLError, redis.ConnectionError, pika.exceptions.AMQPConnectionError)


def trusting(url, ca):
    if url.startswith("redis"):
        return f"{url}?{urlencode({'ssl_ca_certs': ca})}"
    return f"{url}?{urlencode({'ssl_options': {'ca_certs': str(ca)}})}"


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    files = servers.Tls(tmp_path / "server.pem", tmp_path / "server.key", tmp_path / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(files.certificate)
    issued.private_key_pem.write_to_path(files.key)
    authority.cert_pem.write_to_path(files.ca)
    return files


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")


@pytest.mark.parametrize("broker", servers.BROKERS)
def test_a_tls_server_is_trusted_only_with_its_authority(broker, tls):
    with servers.start(broker, tls=tls) as server, server.isolated() as url:
        assert (server.origin, server.version) == ("local", VERSIONS[broker])
        put(trusting(url, tls.ca), b"sealed")
        assert take(trusting(url, tls.ca)) == b"sealed"
        with pytest.raises(REFUSALS, match="CERTIFICATE_VERIFY_FAILED"):
            take(url)


def test_every_listener_is_on_loopback(redis_server, rabbitmq_server):
    listeners = {
        (process.name(), connection.laddr.ip)
        for process in psutil.Process().children()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert {name for name, _ in listeners} >= {"redis-server", "beam.smp", "epmd"}
    assert {address for _, address in listeners} <= {"127.0.0.1", "::1"}


def test_a_failed_start_quotes_the_broker(tls):
    tls.certificate.write_text("not a certificate")
    with (
        pytest.raises(servers.ServerError, match=r"(?s)exited while starting.*load certificate"),
        servers.start("redis", tls=tls),
    ):
        pass


def test_auto_is_local_without_an_engine(no_engine):
    with servers.start("redis") as server:
        assert server.origin == "local"


@pytest.mark.parametrize("arguments", [{"source": "docker"}, {"image": "redis:7"}])
def test_asking_for_docker_without_an_engine_fails(no_engine, arguments):
    with (
        pytest.raises(servers.ServerError, match="No Docker engine answers"),
        servers.start("redis", **arguments),
    ):
        pass


def test_concurrent_first_uses_repair_an_interrupted_install(tmp_path):
    prefix = tmp_path / "celery-conform" / f"redis-{VERSIONS['redis']}"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "redis-server").write_text("cut short")
    script = """
from celery_conform import servers
with servers.start("redis", "local") as server:
    print(server.version)
"""
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    users = [
        subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    assert [user.communicate(timeout=TIMEOUT)[0].strip() for user in users] == [
        VERSIONS["redis"]
    ] * 3
    assert (prefix / ".complete").exists()


def test_an_unusable_cache_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(servers.ServerError, match=r"Could not install redis-server .*/file/"):
        installed("redis")


def test_a_space_in_the_cache_path_is_named(monkeypatch, tmp_path):
    cache = tmp_path / "my cache" / "celery-conform"
    cache.mkdir(parents=True)
    prefix = installed("rabbitmq")
    (cache / prefix.name).symlink_to(prefix)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    with (
        pytest.raises(servers.ServerError, match="because of the space in it"),
        servers.start("rabbitmq", "local"),
    ):
        pass
