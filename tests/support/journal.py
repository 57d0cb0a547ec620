"""Files through which tasks tell a test that they ran, and a test holds them mid-run."""

import json
import os
import time
from pathlib import Path

from tests.support.waiting import TIMEOUT, wait_until


class Journal:
    def __init__(self, directory):
        self.directory = Path(directory)

    def record(self, token, **facts):
        line = json.dumps({"pid": os.getpid(), "time": time.time(), **facts})
        with (self.directory / f"{token}.runs").open("a") as file:
            file.write(line + "\n")

    def runs(self, token):
        """What was recorded under `token`, oldest first."""
        path = self.directory / f"{token}.runs"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def wait_for(self, token, count=1):
        """Wait for run number `count`, and return it."""
        return wait_until(lambda: self.runs(token)[count - 1 :])[0]

    def hold(self, token):
        wait_until((self.directory / f"{token}.released").exists, 5 * TIMEOUT)

    def release(self, token):
        (self.directory / f"{token}.released").touch()
