"""The conformance cases. docs/conformance.md says how to write one."""

import pytest

checks = pytest.mark.checks


def variants(name, table):
    """Runs a case once for each row. The row's key goes in the case's id."""
    return pytest.mark.parametrize(name, table.values(), ids=table)
