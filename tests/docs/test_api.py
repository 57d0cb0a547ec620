"""The API reference is made from docstrings."""

import inspect

import celery_wire


def test_every_exported_name_has_a_docstring():
    assert [name for name in celery_wire.__all__ if not getattr(celery_wire, name).__doc__] == []


def test_every_public_method_has_one_too_or_the_page_would_leave_it_out():
    classes = filter(inspect.isclass, (getattr(celery_wire, name) for name in celery_wire.__all__))
    assert [
        f"{kind.__name__}.{name}"
        for kind in classes
        for name, member in inspect.getmembers(kind)
        if inspect.isfunction(member) and not (name.startswith("_") or inspect.getdoc(member))
    ] == []
