"""Every Python example of the README and the guides, run as a reader would run it."""

import re

import pytest

from tests.support.project import OURS, ROOT
from tests.support.waiting import TIMEOUT

# The first three are about the suite, whose own tests run what they show. The tutorial has a test.
LEFT_OUT = ("adapters.md", "against.md", "conformance.md", "tutorial.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": source
    for page in PAGES
    if page.name not in LEFT_OUT
    for number, source in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1
    )
}


def start_worker(project, *options):
    worker = project.start(OURS, "-A", "proj", "worker", "-c", "1", "-l", "info", *options)
    worker.wait_for_log(" ready.")
    return worker


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(reader, name):
    # A loaded machine can take longer than a reader's.
    source = EXAMPLES[name].replace("get(timeout=10)", f"get(timeout={TIMEOUT})")
    if "\ndef test_" in source:
        command = "pytest", reader.write("test_proj", source)
    elif re.search(r"^@app\.", source, re.M):
        command = "python", reader.write("proj", source)
        start_worker(reader, "-E", "-B")
    else:
        command = "python", reader.write("script", source)
        # One that spells out its brokers names hosts that do not exist, so it must not connect.
        if 'app = App("proj")' in source:
            reader.write("proj", EXAMPLES["README-1"])
            start_worker(reader, "-E")
    status, output = reader.run(*command)
    assert status == 0, output


def test_the_readme_runs_a_task(reader):
    reader.write("proj", EXAMPLES["README-1"])
    start_worker(reader)
    [call] = re.findall(r"python -c '(from proj .*)'", (ROOT / "README.md").read_text())
    assert reader.run("python", "-c", call.replace("=10", f"={TIMEOUT}")) == (0, "5\n")
