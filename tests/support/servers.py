"""Helpers for tests of throwaway brokers and of `celery-conform broker`."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pika
import psutil
import redis

from tests.support import waiting

TIMEOUT = 120
BROKER_COMMAND = [sys.executable, "-c", "from celery_conform.cli import main; main()", "broker"]


def wait_until(condition):
    return waiting.wait_until(condition, TIMEOUT)


@contextmanager
def _channel(url):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("letters", durable=True)
        yield channel


def put(url, body):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            client.lpush("letters", body)
    else:
        with _channel(url) as channel:
            channel.basic_publish("", "letters", body, pika.BasicProperties(delivery_mode=2))


def take(url):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            return client.rpop("letters")
    with _channel(url) as channel:
        return channel.basic_get("letters", auto_ack=True)[2]


def is_listening(url):
    address = urlsplit(url)
    with socket.socket() as client:
        return client.connect_ex((address.hostname, address.port)) == 0


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def broker_command(directory, source, images, *options):
    """`celery-conform broker` in a session of its own, with its temporary files in `directory`."""
    image_options = [f"--{broker}-image={image}" for broker, image in images.items() if image]
    with subprocess.Popen(
        [*BROKER_COMMAND, f"--brokers-from={source}", *image_options, *options],
        env=os.environ | {"TMPDIR": str(directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        try:
            yield command
        finally:
            command.terminate()


def printed_urls(command):
    """The broker's and the backend's URL, as a shell reads them from the command's output."""
    lines = command.stdout.readline() + command.stdout.readline()
    assert re.fullmatch(r"(export \S+\n){2}", lines), command.stderr.read()
    script = lines + 'echo "$CELERY_BROKER_URL" "$CELERY_RESULT_BACKEND"'
    return subprocess.check_output(["sh", "-c", script], text=True).split()


def end(command, ending):
    """Signal the whole foreground group, as a terminal does, and return the exit status."""
    os.killpg(command.pid, getattr(signal, ending))
    return command.wait(TIMEOUT)
