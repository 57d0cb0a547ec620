"""A recorded example, and the removal of what it says about the recording machine."""

import re
from typing import Any, NamedTuple

HOST = "example.com"
_DIRECTORY_IN_TRACEBACK = re.compile(r'(?<=File ")[^"]*/(?=celery/|schemas/record/)')
_KERNEL_IN_REPORT = re.compile(r"(?<=kernel version:)\S+")


class Example(NamedTuple):
    """A recorded value, the schema that it illustrates, and the stem of its file name."""

    schema: str
    name: str
    value: Any


def without_machine_details(value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {name: without_machine_details(item, name) for name, item in value.items()}
        case list():
            return [without_machine_details(item) for item in value]
        case str() if key in ("origin", "hostname") and "@" in value:
            return f"{value.partition('@')[0]}@{HOST}"
        case str() if key == "traceback":
            return _DIRECTORY_IN_TRACEBACK.sub("/app/", value)
        case str() if key in ("broker_url", "ok"):
            return _KERNEL_IN_REPORT.sub("0", value).replace("@127.0.0.1", f"@{HOST}")
        case _:
            return value
