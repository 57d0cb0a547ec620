"""Reading requirements from the spec's Markdown."""

import pytest

from celery_conform.spec.requirements import (
    Requirement,
    SpecError,
    load_spec,
    parse_requirements,
)
from tests.support.sample_spec import REQUIREMENTS, SPEC


def test_requirements_are_read_with_their_scope_level_and_reason():
    assert list(SPEC.requirements) == ["TASK-001", "TASK-002", "TASK-003", "TASK-004"]
    assert REQUIREMENTS[0].sentence == "A producer MUST do this."
    assert REQUIREMENTS[1] == Requirement(
        "TASK-002",
        "producer",
        "core",
        "redis",
        "MUST NOT",
        "A producer MUST NOT do that.",
        "it leaves no trace.",
    )


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("worker, core", (None, "new", "1.0")),
        ("worker, core, new in 1.1", (None, "new", "1.1")),
        ("worker, core, redis, raised in 1.1", ("redis", "raised", "1.1")),
        ("worker, core, corrected\n  in 1.1", (None, "corrected", "1.1")),
    ],
)
def test_a_marker_gives_a_requirement_its_version(scope, expected):
    [requirement] = parse_requirements(f"- **A-1** ({scope}): A worker MUST.")
    assert (requirement.broker, requirement.change, requirement.version) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- **A-1** A worker MUST.", "does not start with"),
        ("- **A-1** (cook, core): A cook MUST.", "unknown role 'cook'"),
        ("- **A-1** (worker, core, sqs): A worker MUST.", "unknown broker 'sqs'"),
        ("- **A-1** (worker, core, new in 9.9): A worker MUST.", "unknown version '9.9'"),
        ("- **A-1** (worker, magic): A worker MUST.", "unknown feature 'magic'"),
        ("- **A-1** (worker, core): A worker may.", "exactly one level"),
        ("- **A-1** (worker, core): A worker MUST and SHOULD.", "exactly one level"),
        ("- **A-1** (worker, eta): It MUST.\n" * 2, "defined twice"),
    ],
)
def test_a_malformed_requirement_is_refused(tmp_path, text, problem):
    (tmp_path / "01-terms.md").write_text(f"| `eta` | Later. |\n\n{text}")
    with pytest.raises(SpecError, match=problem):
        load_spec(tmp_path)
