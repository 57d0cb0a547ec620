"""One change that an operator has asked for, from its confirmation to its outcome."""

import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from celery_wire.dashboard.rows import Query, Row

Phase = Literal["counting", "proposed", "running", "done"]

QUEUE_ACTIONS = ("pause", "resume")


@dataclass
class Change:
    """Its targets are fixed before it is confirmed, so it leaves alone whatever comes later."""

    action: str
    # The tasks' state, or "" for a change to queues.
    state: str
    # The page from which it was asked for.
    back: str
    # None if its targets were chosen one by one.
    query: Query | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    phase: Phase = "counting"
    # By queue, the ids of its entries or tasks. A queue can hold one task twice.
    targets: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    count: int = 0
    examples: list[Row] = field(default_factory=list)
    queues: list[str] = field(default_factory=list)
    # How many match, and are in a place where the action cannot reach them.
    unreachable: int = 0
    # Progress: how many tasks it has read in this phase, and how many of those were targets.
    read: int = 0
    found: int = 0
    changed: int = 0
    notes: list[str] = field(default_factory=list)
    error: str = ""
    should_stop: bool = False

    @property
    def noun(self) -> str:
        nouns = {"": "queue", "quarantined": "quarantined message"}
        return nouns.get(self.state, f"{self.state} task")
