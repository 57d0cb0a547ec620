"""Making an implementation's text safe to print."""

import pytest

from celery_conform.printable import printable


def test_a_password_is_not_printed():
    assert printable("no redis://:secret@host:1/2") == "no redis://:***@host:1/2"


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("é", "é"),
        ("\x1b[2J\r", r"\x1b[2J\r"),
        ("a" * 2005, "a" * 2000 + " ... and 5 more characters"),
    ],
)
def test_output_is_shown_as_text(line, shown):
    assert printable(line) == shown
