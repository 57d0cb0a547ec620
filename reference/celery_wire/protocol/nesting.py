"""Telling from its bytes that a valid body nests no deeper than a limit.

Walking the value would take as long as encoding it did. These leave the work to C, and return
False when in doubt.
"""

import msgpack

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
# msgpack's unpacker raises StackError beyond this many levels.
_MSGPACK_STACK = 1024
_MSGPACK_ARRAY_OF_ONE = b"\x91"
_STARTS_NO_MSGPACK_CONTAINER = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})


def is_shallow_json(data: bytes, limit: int) -> bool:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_SQUARE, _NEITHER_BRACKET_NOR_QUOTE).replace(b'""', b"")
    # Every second piece lies inside a string.
    brackets = b"".join(marks.split(b'"')[::2])
    depth = 0
    while brackets and depth < limit:
        # Each pass removes the innermost level.
        brackets, depth = brackets.replace(b"[]", b""), depth + 1
    return not brackets


def is_shallow_msgpack(data: bytes, limit: int) -> bool:
    if len(data.translate(None, _STARTS_NO_MSGPACK_CONTAINER)) <= limit:
        return True
    # Arrays around the body use up the levels that it may not have, and one more, since an empty
    # array takes no place on the stack.
    padded = _MSGPACK_ARRAY_OF_ONE * (_MSGPACK_STACK - limit + 1) + data
    unpacker = msgpack.Unpacker(max_buffer_size=len(padded))
    unpacker.feed(padded)
    try:
        unpacker.skip()
    except msgpack.StackError:
        return False
    return True
