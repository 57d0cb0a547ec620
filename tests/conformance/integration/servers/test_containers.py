"""Collected only with --brokers-from=docker, since these need an engine."""

from urllib.parse import urlsplit

import pytest

from celery_conform import servers
from celery_conform.servers import containers
from tests.support.servers import broker_command, end, printed_urls, wait_until


@pytest.fixture
def docker():
    client = containers.connect().client
    yield client
    client.close()


def publishing(docker, url):
    (container,) = (
        container
        for container in docker.api.containers()
        if any(port.get("PublicPort") == urlsplit(url).port for port in container["Ports"])
    )
    return container


def test_ports_are_published_on_loopback_only(server, docker):
    ports = publishing(docker, server.url)["Ports"]
    assert {port["IP"] for port in ports if "PublicPort" in port} == {"127.0.0.1"}


def test_auto_prefers_docker(monkeypatch, images):
    image = images["redis"] or servers.IMAGES["redis"]
    monkeypatch.setitem(servers.IMAGES, "redis", image)
    with servers.start("redis") as server:
        assert server.origin == f"docker: {image}"


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_neither_container_nor_volume_survives(tmp_path, docker, images, ending):
    with broker_command(tmp_path, "docker", images, "--broker=redis") as command:
        container = publishing(docker, printed_urls(command)[0])
        end(command, ending)
    wait_until(lambda: not docker.api.containers(all=True, filters={"id": container["Id"]}))
    volumes = {mount["Name"] for mount in container["Mounts"]}
    wait_until(lambda: not volumes & {volume.name for volume in docker.volumes.list()})


def test_an_image_without_the_broker_is_named_and_leaves_nothing(docker, images):
    image = images["rabbitmq"] or servers.IMAGES["rabbitmq"]
    before = {container["Id"] for container in docker.api.containers(all=True)}
    with (
        pytest.raises(servers.ServerError, match=rf"(?s){image}.*redis-server"),
        servers.start("redis", "docker", image),
    ):
        pass
    assert {container["Id"] for container in docker.api.containers(all=True)} == before
