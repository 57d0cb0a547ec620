"""A throwaway PostgreSQL server, installed from conda-forge as the brokers are."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
import psycopg

from celery_conform.servers.base import LOOPBACK, reserved_port
from celery_conform.servers.install import installed_package
from celery_conform.servers.watchdog import Watchdog
from tests.support.waiting import TIMEOUT, wait_until

VERSION = "18.6"
USER = "postgres"


class Postgres:
    """It ends when `stack` closes."""

    def __init__(self, stack):
        # PostgreSQL refuses to run as root, and no other user can enter root's home.
        is_root = os.geteuid() == 0
        cache = platformdirs.site_cache_path if is_root else platformdirs.user_cache_path
        prefix = cache("celery-conform") / f"postgresql-{VERSION}"
        self._programs = installed_package(f"postgresql =={VERSION}", prefix) / "bin"
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="postgres-")))
        watchdog = Watchdog("directory", str(self._directory))
        stack.callback(watchdog.cancel)
        self._how = {"cwd": self._directory, "env": {}, "process_group": watchdog.group}
        if is_root:
            nobody = pwd.getpwnam("nobody")
            shutil.chown(self._directory, nobody.pw_uid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = stack.enter_context(reserved_port())
        self._numbers = itertools.count(1)
        self._process = None
        options = "-D", "data", "-U", USER, "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        assert self._run("initdb", *options).wait(TIMEOUT) == 0, self._output()
        stack.callback(self.stop)

    def start(self):
        if self._process:
            return
        options = "-D", "data", "-h", LOOPBACK, "-p", str(self.port), "-k", "", "-F"
        self._process = self._run("postgres", *options)
        wait_until(self._answers)

    def stop(self):
        """It disconnects its clients, as in a restart."""
        if process := self._process:
            self._process = None
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT)

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return Database(self, name)

    def connect(self, name="postgres"):
        return psycopg.connect(
            host=LOOPBACK, port=self.port, user=USER, dbname=name, autocommit=True
        )

    def _answers(self):
        assert self._process.poll() is None, self._output()
        with suppress(psycopg.OperationalError), self.connect():
            return True

    def _run(self, program, *arguments):
        with (self._directory / "log").open("ab") as log:
            command = [self._programs / program, *arguments]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, **streams, **self._how)

    def _output(self):
        return (self._directory / "log").read_text(errors="replace")


class Database:
    """One database, with its address for Celery's SQLAlchemy backend and for Django."""

    def __init__(self, server, name):
        self.server = server
        self._name = name
        self.backend_url = f"db+postgresql+psycopg://{USER}@{LOOPBACK}:{server.port}/{name}"
        self.django = {
            "ENGINE": "django.db.backends.postgresql",
            **{"HOST": LOOPBACK, "PORT": server.port, "USER": USER, "NAME": name},
            "CONN_MAX_AGE": None,
        }

    def connect(self):
        return self.server.connect(self._name)

    def query(self, statement):
        with self.connect() as connection:
            return connection.execute(statement).fetchall()

    def drop_connections(self):
        self.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
