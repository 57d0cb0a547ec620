"""Collects the conformance cases in a subprocess, without running them."""

import subprocess
import sys
from pathlib import Path

LIST_CASES = """
import json, sys, pytest
from celery_conform.plugin.collection import CASE

class Lister:
    def pytest_collection_finish(self, session):
        cases = [item.stash[CASE] for item in session.items if CASE in item.stash]
        rows = [[case.id, case.broker, [each.id for each in case.requirements]] for case in cases]
        print("cases:", json.dumps(rows))

sys.exit(pytest.main(["--impl=celery", "--co", "-qqq", *sys.argv[1:]], plugins=[Lister()]))
"""


def collect(path):
    root = Path(__file__).parents[2]
    prelude = "import sys; sys.path.insert(0, 'conformance')"
    command = [sys.executable, "-c", prelude + LIST_CASES, "-c", "pyproject.toml", str(path)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
