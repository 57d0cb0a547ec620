"""The API reference is made from docstrings."""

import celery_wire


def test_every_exported_name_has_a_docstring():
    assert [name for name in celery_wire.__all__ if not getattr(celery_wire, name).__doc__] == []
