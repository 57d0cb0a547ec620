"""The Lua scripts in `lua/`. Each file says what its script takes and returns."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import TypeVar

from msgspec import Struct

T = TypeVar("T")

# Redis serves nobody else while a script runs, and Lua takes about 10 ms over a mebibyte. So no
# script is given, or takes, more messages once they add up to this many bytes.
BYTES_A_SCRIPT = 2**20
# Lua can pass only 8,000 arguments to a call, and a script can pass two for each message.
MESSAGES_A_SCRIPT = 1000


class Script(Struct, frozen=True):
    """A script's text, and the digest by which Redis knows it once it has run it."""

    text: str
    digest: str


def load_script(package: str, *names: str) -> Script:
    """The files of these names in the package's `lua` folder, joined into one script."""
    text = "".join((files(package) / "lua" / f"{name}.lua").read_text("utf-8") for name in names)
    return Script(text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest())


def in_batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """As many as one script should be given. An item over the limit is a batch of its own."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and (total + size > BYTES_A_SCRIPT or len(batch) == MESSAGES_A_SCRIPT):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def page_length(sizes: Sequence[int]) -> int:
    """How many messages to ask for next, from the sizes of those that came last."""
    return max(min(BYTES_A_SCRIPT // max([1, *sizes]), 10 * len(sizes), MESSAGES_A_SCRIPT // 2), 1)


ACK_AND_CLAIM = load_script(__package__, "claims_prelude", "due_prelude", "ack_and_claim")
MARK = load_script(__package__, "claims_prelude", "mark")
MARK_NEXT = load_script(__package__, "mark_next")
RENEW = load_script(__package__, "claims_prelude", "renew")
TAKE_OVER = load_script(__package__, "claims_prelude", "take_over")
RESTORE = load_script(__package__, "claims_prelude", "restore")
PARK = load_script(__package__, "claims_prelude", "park")
PROMOTE = load_script(__package__, "claims_prelude", "due_prelude", "promote")
QUARANTINE = load_script(__package__, "claims_prelude", "quarantine")
END_LEASES = load_script(__package__, "claims_prelude", "end_leases")

PUSH_WHEN_FULL = load_script(__package__, "push_when_full")
COUNT_ATTEMPTS = load_script(__package__, "count_attempts")
RECORD_REVOCATION = load_script(__package__, "record_revocation")
PURGE = load_script(__package__, "purge")
UNPARK = load_script(__package__, "unpark")
KEEP_FAILED = load_script(__package__, "keep_failed")
REMOVE_KEPT = load_script(__package__, "remove_kept")
REMOVE_PARKED = load_script(__package__, "remove_parked")
LIST_PAGE = load_script(__package__, "list_page")
ENTRY_ENDS = load_script(__package__, "entry_ends")
