"""What one beat knows of its entries' ticks, from the state that it has last seen. No I/O."""

from collections.abc import Mapping, Sequence

from celery_wire.client.periodic import Entry
from celery_wire.protocol.safety import beat_state
from celery_wire.protocol.safety.beat_state import BeatState, EntryId, EntryState
from celery_wire.protocol.schedules import TickDecision

# A beat leaves an entry to the one that sent its last tick, until a tick is this many seconds late.
# So replicas seldom race.
_STANDBY_DELAY = 1.0
# A beat writes the state at least this often, so that the records of its entries are kept.
_REFRESH_INTERVAL = 3600.0


class Progress:
    """When each entry is due, and which of them another beat has been sending."""

    def __init__(self, entries: Sequence[tuple[EntryId, Entry]]) -> None:
        self._entries = entries
        self._stored: bytes | None = b""
        self._state: BeatState = {}
        self._due: dict[str, float] = {}
        # These two are by the name of the entry, too.
        self.states: dict[str, EntryState | None] = {}
        self.left_to_others: set[str] = set()
        self.refresh_at = 0.0

    @property
    def next_time(self) -> float:
        """The Unix time at which there is next something to commit."""
        return min([self.refresh_at, *self._due.values()])

    def due(self, now: float) -> list[Entry]:
        return [entry for _, entry in self._entries if self._due[entry.name] <= now]

    def postpone(self, name: str, until: float) -> None:
        self._due[name] = until

    def committed(self, stored: bytes, names: Sequence[str], now: float) -> None:
        self.left_to_others.difference_update(names)
        self.refresh_at = now + _REFRESH_INTERVAL
        self.loaded(stored, by_another=False)

    def state_after(self, decisions: Mapping[str, TickDecision], now: float) -> bytes:
        """The state to commit for these decisions. It has a fresh record of every entry."""
        state = dict(self._state)
        for key, _ in self._entries:
            decision = decisions.get(key.name)
            reached = decision.state if decision else self.states[key.name]
            last, is_sent = reached.last if reached else now, bool(decision and decision.send)
            state[key.name] = beat_state.with_entry(state, key, last, is_sent, now)
        lock = beat_state.read_lock(self._stored)  # A Celery app of the same name may hold it.
        return beat_state.write_beat_state(beat_state.without_unused(state, now), lock)

    def loaded(self, stored: bytes | None, by_another: bool) -> None:
        if stored == self._stored:
            return
        self._state, self._stored = beat_state.read_beat_state(stored), stored
        for key, entry in self._entries:
            if beat_state.record_of(self._state, key) is None:
                self.refresh_at = 0.0
            state, is_known = beat_state.entry_state(self._state, key), key.name in self.states
            if is_known and state == self.states[key.name]:
                continue
            if is_known and by_another:
                self.left_to_others.add(key.name)
            delay = _STANDBY_DELAY if key.name in self.left_to_others else 0
            self.states[key.name] = state
            self._due[key.name] = entry.schedule.next_after(state.last) + delay if state else 0
