"""The conformance cases. docs/conformance.md says how to write one."""

import pytest

checks = pytest.mark.checks


def checks_command(*ids, needs=(), **options):
    """For a case that sends a command, which only a worker that claims `control` has to take."""
    return checks(*ids, needs=["control", *needs], **options)


def variants(name, table):
    """Runs a case once for each row. The row's key goes in the case's id."""
    return pytest.mark.parametrize(name, table.values(), ids=table)
