"""Every requirement id that the reference cites is one that the spec defines."""

import re
from pathlib import Path

from celery_conform.spec.requirements import load_spec

REFERENCE = Path(__file__).parents[3] / "reference"
# Any prefix, so that a mistyped one is found too.
REQUIREMENT_ID = re.compile(r"\b[A-Z]{3,}-\d{3}\b")


def test_every_cited_requirement_exists():
    cited = {
        (str(path.relative_to(REFERENCE)), requirement)
        for pattern in ("*.py", "*.lua")
        for path in REFERENCE.rglob(pattern)
        for requirement in REQUIREMENT_ID.findall(path.read_text())
    }
    defined = load_spec().requirements
    assert cited
    assert sorted(citation for citation in cited if citation[1] not in defined) == []
