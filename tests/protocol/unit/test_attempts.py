import hashlib
import re

from celery_wire.protocol.safety.attempts import (
    AttemptsRecord,
    fingerprint,
    message_key,
    read_attempts,
)
from celery_wire.protocol.task import TaskMessage
from tests.support.project import ROOT


def test_the_fingerprint_is_that_of_the_spec_and_of_version_1():
    chapter = (ROOT / "spec" / "appendix-storage.md").read_text()
    text, expected = re.search(r"`(.+)` has the fingerprint\s+`(\w+)`", chapter).groups()
    task = TaskMessage(id="t\xe2che", name="add", retries=2, replaced_task_nesting=1)
    assert text == '["celery", "t\\u00e2che", 2, 1]'
    assert hashlib.sha256(text.encode()).hexdigest()[:32] == expected
    assert fingerprint(message_key("celery", task)) == expected


def test_a_record_that_cannot_be_read_changes_nothing():
    assert read_attempts(b'{"version": 1, "started": ["a"]}') == AttemptsRecord(["a"])
    for body in (b"", b"\xff", b"[]", b'{"version": 2, "started": ["a"]}', b'{"ended": [1]}'):
        assert read_attempts(body) == AttemptsRecord()
