"""Makes text from an implementation safe to print."""

import re

LONGEST_LINE = 2000
PASSWORD_IN_URL = re.compile(r"(://[^:/@\s]*:)[^/@\s]+@")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def printable(line: str) -> str:
    """Hides passwords in URLs, escapes terminal control codes and shortens a very long line."""
    line = PASSWORD_IN_URL.sub(r"\1***@", line)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:LONGEST_LINE])
    hidden = len(line) - LONGEST_LINE
    return f"{shown} ... and {hidden} more characters" if hidden > 0 else shown
