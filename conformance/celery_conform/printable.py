"""Makes text from an implementation safe to print or store."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

LONGEST_LINE = 2000
HIDDEN = "***"

# A URL's punctuation is also found percent-encoded, or escaped by a JSON or HTML encoder.
_COLON = r"(?::|%3A)"
_SLASH = r"(?:\\{0,4}/|%2F)"
_START = rf"{_COLON}{_SLASH}{_SLASH}"
_IN_THIS_URL = rf'(?:(?!{_START})(?:[^\s"]|(?<=\\)"))'
_IN_A_NAME = rf'(?:(?!{_COLON}|{_SLASH})[^\s"])'
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|credential|auth|signature|key$|^sig$", re.I)

_LOGINS = [
    # Up to the last @, since people leave @, / and # in a password unescaped.
    re.compile(rf"{_START}{_IN_A_NAME}*(?!{_START}){_COLON}({_IN_THIS_URL}+)(?:@|%40)", re.I),
    # A quotation that was cut before the @. What follows the colon is no port.
    re.compile(r'://[\w.%-]*:(?!\d+\b|PORT\b|/)([^\s"@]++)(?!@)'),
    # Some Redis clients take a lone name for the password.
    re.compile(rf'{_START}((?:(?!{_START})[^\s":/?])+)@(?![^\s":/]*:[^\s"/]*@)', re.I),
]
# Each form of query: the start of a field, which captures its name, and the field's value.
_QUERIES = [
    (
        re.compile(r"(?:&amp;|[?&;]|\\u0026)([\w.%\[\]-]{1,64})="),
        re.compile(rf'(?:(?!\\+u0026|\\+"|;\w+{_START})[^\s"&])+'),
    ),
    (re.compile(r"(?:%3F|%26)([\w.-]{1,64})%3D", re.I), re.compile(r'(?:(?!%26)[^\s"&])+')),
]


def hide_secrets(text: str) -> str:
    """Hides the password and the secret query values of every URL. In doubt, it hides more."""
    kept, position = [], 0
    for start, end in sorted(_secret_spans(text)):
        if start > position:
            kept.append(text[position:start])
        position = max(position, end)
    return HIDDEN.join([*kept, text[position:]])


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for login in _LOGINS:
        yield from (found.span(1) for found in login.finditer(text))
    for field, value in _QUERIES:
        end = 0
        for name in field.finditer(text):
            is_secret = name.end() > end and _SECRET_NAME.search(unquote(name[1]))
            if is_secret and (found := value.match(text, name.end())):
                end = found.end()
                yield found.span()


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def printable(line: str) -> str:
    """Hides secrets in URLs, escapes terminal control codes and shortens a very long line."""
    line = hide_secrets(line)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:LONGEST_LINE])
    hidden = len(line) - LONGEST_LINE
    return f"{shown} ... and {hidden} more characters" if hidden > 0 else shown
