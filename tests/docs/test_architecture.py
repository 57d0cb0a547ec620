"""The map of the code agrees with the code."""

import ast
import re

import pytest

from docs.life_of_a_claim import PAGE, current_page
from tests.support.project import ROOT

PACKAGE = ROOT / "reference" / "celery_wire"


def test_the_life_of_a_claim_is_up_to_date():
    assert PAGE.read_text() == current_page(), "run: uv run python docs/life_of_a_claim.py"


def test_every_path_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|\.lua|/))`", PAGE.read_text())
    assert len(paths) > 30
    assert [p for p in paths if not ((PACKAGE / p).exists() or (ROOT / p).exists())] == []


def test_every_method_exists():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    methods = re.findall(r"`([A-Z]\w+)\.(\w+)`", PAGE.read_text())
    assert methods
    for owner, method in methods:
        (body,) = re.findall(rf"^class {owner}\b.*?(?=^class |\Z)", source, re.M | re.S)
        assert f"def {method}(" in body


@pytest.mark.parametrize("package", [PACKAGE, ROOT / "conformance" / "celery_conform"])
def test_every_module_and_public_class_says_what_it_is(package):
    undescribed = [
        (path.relative_to(package).as_posix(), getattr(node, "name", ""))
        for path in package.rglob("*.py")
        for module in [ast.parse(path.read_text())]
        for node in [module, *(n for n in module.body if isinstance(n, ast.ClassDef))]
        if not (ast.get_docstring(node) or getattr(node, "name", "").startswith("_"))
    ]
    assert undescribed == []
