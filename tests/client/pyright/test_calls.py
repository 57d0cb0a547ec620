import re
import subprocess
import sys

from tests.support.typed_calls import CALLS, WRONG


def test_wrong_calls_are_type_errors(tmp_path):
    (tmp_path / "calls.py").write_text(CALLS)
    command = ["npx", "--yes", "pyright@1.1.414", "--pythonpath", sys.executable, "calls.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    found = {int(n) for n in re.findall(r"calls\.py:(\d+):\d+ - error", done.stdout)}
    assert found == WRONG, done.stdout + done.stderr
