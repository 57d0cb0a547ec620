"""An adapter in a container. Collected only with --brokers-from=docker."""

import signal
import subprocess

import psutil
import pytest

from celery_conform import servers
from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.process import Adapter
from tests.support.conform_command import COMMAND, ONE_CASE, results, run, write_manifest
from tests.support.servers import wait_until

# A producer that needs only what a Redis image has.
PRODUCER = r"""
url=$(echo "$CELERY_CONFORM" | sed 's/.*"broker_url": "\([^"]*\)".*/\1/')
echo '@conform {"ready": true}'
while read -r _; do
  id=$(cat /proc/sys/kernel/random/uuid)
  redis-cli -u "$url" lpush celery '{"body": "W1tdLCB7fSwgbnVsbF0=",
    "content-type": "application/json", "headers": {"task": "a", "id": "'$id'"},
    "properties": {"body_encoding": "base64", "delivery_tag": "'$id'",
    "delivery_info": {"exchange": "", "routing_key": "celery"}}}'
  echo '@conform {"id": "'$id'"}'
done
"""
SLEEPER = """trap 'exit 7' TERM; sleep 600 & echo '@conform {"ready": true}'; wait"""


@pytest.fixture
def image(images):
    return images["redis"] or servers.IMAGES["redis"]


def containers(*options):
    command = ["docker", "ps", "--quiet", "--filter=name=celery-conform-adapter-", *options]
    return subprocess.check_output(command).split()


def test_an_image_passes_a_case_and_leaves_no_container(tmp_path, image):
    write_manifest(tmp_path, image=image, command=["sh", "-c", PRODUCER])
    status, output = run(tmp_path, *ONE_CASE, f"--redis-image={image}")
    assert status == 0, output
    assert [each["outcome"] for each in results(tmp_path)] == ["pass"]
    wait_until(lambda: not containers("--all"))


@pytest.mark.parametrize("how", ["signal", "signal_all", "kill"])
def test_signals_reach_the_adapter(image, how):
    manifest = Manifest("toy", "1", ("redis",), {}, command=("sh", "-c", SLEEPER), image=image)
    adapter = Adapter(manifest, "worker", {}, timeout_scale=3)
    try:
        adapter.wait_until_ready()
        main = psutil.Process(adapter.pid)
        assert main.name() == "sh"
        assert adapter.memory() > 0
        if how != "kill":
            getattr(adapter, how)(signal.SIGTERM)
            assert (
                adapter.until(lambda: adapter.exit_status, "its exit", outlives_adapter=True) == 7
            )
    finally:
        adapter.kill()
    assert not main.is_running()
    wait_until(lambda: not containers("--all"))


def test_a_killed_run_leaves_no_container(tmp_path, image):
    write_manifest(tmp_path, image=image, command=["sh", "-c", "sleep 600"])
    command = [COMMAND, "run", "--impl=.", *ONE_CASE, f"--redis-image={image}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as suite:
        wait_until(containers)
        suite.kill()
    wait_until(lambda: not containers("--all"))
