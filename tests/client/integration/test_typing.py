import re

from tests.support.typed_calls import CALLS, WRONG


def test_wrong_calls_are_type_errors(project):
    _, output = project.run("mypy", "--strict", project.write("calls", CALLS))
    assert {int(n) for n in re.findall(r"calls\.py:(\d+): error", output)} == WRONG, output
