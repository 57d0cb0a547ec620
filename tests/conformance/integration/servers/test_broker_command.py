"""`celery-conform broker` prints working URLs and leaves nothing behind."""

import signal
import subprocess

import psutil
import pytest

from tests.support.servers import (
    BROKER_COMMAND,
    TIMEOUT,
    broker_command,
    end,
    is_alive,
    is_listening,
    printed_urls,
    put,
    take,
    wait_until,
)


@pytest.mark.parametrize(
    ("ending", "status"), [("SIGINT", 0), ("SIGTERM", 0), ("SIGKILL", -signal.SIGKILL)]
)
def test_the_printed_urls_work_and_nothing_survives(tmp_path, source, images, ending, status):
    with broker_command(tmp_path, source, images) as command:
        urls = printed_urls(command)
        assert [url.split(":")[0] for url in urls] == ["amqp", "redis"]
        for url in urls:
            put(url, b"hello")
            assert take(url) == b"hello"
        descendants = psutil.Process(command.pid).children(recursive=True)
        assert descendants
        assert end(command, ending) == status
    wait_until(lambda: not any(map(is_alive, descendants)))
    wait_until(lambda: not any(map(is_listening, urls)))
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_nothing_survives_ctrl_c_while_rabbitmq_boots(tmp_path):
    with broker_command(tmp_path, "local", {}, "--broker=rabbitmq") as command:
        wait_until(lambda: list(tmp_path.glob("*/rabbitmq-server.log")))
        descendants = psutil.Process(command.pid).children(recursive=True)
        assert end(command, "SIGINT") == 0
        assert "Traceback" not in command.stderr.read()
    wait_until(lambda: not any(map(is_alive, descendants)))
    assert list(tmp_path.iterdir()) == []


def test_redis_alone_is_broker_and_backend_and_its_death_is_reported(tmp_path):
    with broker_command(tmp_path, "local", {}, "--broker=redis") as command:
        broker, backend = printed_urls(command)
        assert broker == backend
        children = psutil.Process(command.pid).children()
        next(child for child in children if child.name() == "redis-server").kill()
        assert command.wait(TIMEOUT) == 1
        assert "Error: redis (local) has exited" in command.stderr.read()


def test_a_refusal_is_one_message():
    result = subprocess.run(
        [*BROKER_COMMAND, "--brokers-from=local", "--redis-image=redis:7"],
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: The image redis:7 needs Docker")
