"""Every Python example of the README and the guides, run as a reader would run it."""

import re

import pytest

from tests.support.project import OURS, ROOT
from tests.support.waiting import TIMEOUT

# These are about the suite, whose own tests run what they show.
LEFT_OUT = ("adapters.md", "against.md", "conformance.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": source
    for page in PAGES
    if page.name not in LEFT_OUT
    for number, source in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1
    )
}
# An example is both a module and a script. Its worker gets the module: what only defines things.
MODULE = """
import ast
from pathlib import Path

tree = ast.parse(Path("example.py").read_text())
tree.body = [n for n in tree.body if not isinstance(n, ast.Assert | ast.Expr | ast.With | ast.If)]
exec(compile(tree, "example.py", "exec"))
"""


@pytest.fixture
def reader(redis_url, project, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", redis_url)
    monkeypatch.setenv("CELERY_RESULT_BACKEND", redis_url)
    return project


def start_worker(project, *options):
    worker = project.start(OURS, "-A", "proj", "worker", "-c", "1", "-l", "info", *options)
    worker.wait_for_log(" ready.")
    return worker


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(reader, name):
    source = EXAMPLES[name]
    script = reader.write("example", source)
    # One that spells out its brokers names hosts that do not exist, so it must not connect.
    if re.search(r"^app = ", source, re.M) and not re.search(r"^[^#\n]*broker=", source, re.M):
        reader.write("proj", MODULE)
        start_worker(reader, "-E", "-B")
    # A loaded machine can take longer than a reader's.
    script.write_text(source.replace("get(timeout=10)", f"get(timeout={TIMEOUT})"))
    status, output = reader.run("python", script)
    assert status == 0, output


def test_the_readme_runs_a_task(reader):
    reader.write("proj", EXAMPLES["README-1"])
    start_worker(reader)
    [call] = re.findall(r"python -c '(from proj .*)'", (ROOT / "README.md").read_text())
    assert reader.run("python", "-c", call.replace("=10", f"={TIMEOUT}")) == (0, "5\n")
