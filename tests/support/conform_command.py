"""Runs `celery-conform` as an author would, in a folder outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("celery-conform")
ADAPTERS = Path(__file__).with_name("adapters")
TOY_ADAPTER = ADAPTERS / "toy_adapter.py"
TOY = ["{python}", str(TOY_ADAPTER)]
IDLE = ["sh", str(ADAPTERS / "idle_adapter.sh")]
ONE_CASE = ["--broker=redis", "-k", "gives_each_task_its_own_id"]


def write_manifest(folder, roles="producer = []", **keys):
    keys = {"name": "toy", "version": "1", "brokers": ["redis"], **keys}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    (folder / "manifest.toml").write_text("\n".join([*lines, "[roles]", roles]))


def conform(folder, *words, command=COMMAND, env=None):
    done = subprocess.run(
        [command, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=600
    )
    return done.returncode, done.stdout + done.stderr


def run(folder, *options, impl=".", **how):
    return conform(
        folder, "run", f"--impl={impl}", "-q", "--report-json=report.json", *options, **how
    )


def validate(name, value):
    schema = json.loads((ROOT / "schemas" / "suite" / f"{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(value)


def report(folder):
    written = json.loads((folder / "report.json").read_text())
    validate("report", written)
    return written


def results(folder):
    return [each for by_broker in report(folder)["cases"].values() for each in by_broker.values()]
