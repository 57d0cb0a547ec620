"""The tutorial, from its first file on. In a command's output, "..." stands for any text."""

import re
import shlex

from tests.support.project import OURS, ROOT
from tests.support.waiting import TIMEOUT, wait_until

PAGE = (ROOT / "docs" / "tutorial.md").read_text()
FILES = re.findall(r"(?:as|to the end of) `(\w+\.py)`:\n\n```python\n(.*?)^```", PAGE, re.M | re.S)
SESSIONS = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.M | re.S))
COMMANDS = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", SESSIONS, re.M)


def test_each_command_prints_what_the_page_shows(reader):
    assert len(FILES) == PAGE.count("```python")
    for name, source in FILES:
        with (reader.directory / name).open("a") as file:
            file.write(source.replace("timeout=10", f"timeout={TIMEOUT}"))
    [worker] = re.findall(r"^celery-wire (.* worker .*)", PAGE, re.M)
    reader.start(OURS, *worker.split(), "-c", "1").wait_for_log(" ready.")

    for command, shown in COMMANDS:
        match shlex.split(command):
            case ["printf", text, ">", name]:
                (reader.directory / name).write_text(text)
            case [*_, "list"] as words:
                # The caller can hear of a failure a moment before the broker keeps the task.
                wait_until(lambda words=words, shown=shown: _fits(reader.run(*words)[1], shown))
            case words:
                status, output = reader.run(*words)
                assert (status, _fits(output, shown)) == (0, True), f"{command}\n{output}"


def _fits(output, shown):
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    return re.fullmatch(pattern, output.strip(), re.S) is not None
