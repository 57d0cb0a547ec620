"""A lock in beat's state, for a beat that cannot send a tick and store it in one step."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from celery_wire.beat.upgrade import Upgrade
from celery_wire.brokers.base import BeatStore
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.safety import beat_state
from celery_wire.protocol.safety.beat_state import BeatState, LockRecord

# Another beat takes the lock once it has seen no renewal for this long, by its own clock.
LAPSE_SECONDS = 10.0
# The owner sends only this soon after a renewal. The rest is left for the message to arrive.
_VALID_SECONDS = 5.0
_RENEWAL_SECONDS = 2.0
# Work that takes longer is taken to hang, and the lock is left to lapse.
_LONGEST_WORK = 300.0
_ATTEMPTS = 10
_PAUSE = 0.05


class Lock:
    """One beat's view of the lock, and of the entries beside it. Raises BrokerUnavailable."""

    def __init__(self, store: BeatStore) -> None:
        self._store = store
        self._upgrade = Upgrade(store)
        self._owner = uuid.uuid4().hex
        self._renewals = 0
        self._mutex = threading.RLock()
        self._is_closed = threading.Event()
        self._stored: bytes | None = None
        self._record: LockRecord | None = None
        self._unchanged_since: float | None = None
        # By both clocks: the monotonic one stands still while a machine is suspended.
        self._renewed_at = (-LAPSE_SECONDS, 0.0)
        self._working_since: float | None = None
        self.entries: BeatState = {}
        # How often we have taken the lock. While that stays the same, nobody else has had it.
        self.term = 0
        threading.Thread(target=self._renew_during_work, name="beat-lock", daemon=True).start()

    @property
    def is_ours(self) -> bool:
        """As of the last load."""
        return self._record is not None and self._record.owner == self._owner

    def acquire(self) -> bool:
        """Take the lock or keep it, and return whether we may send."""
        with self._using_store():
            if not self._load():
                return False
            if self.is_ours:
                return self._is_fresh(_RENEWAL_SECONDS) or self.confirm()
            assert self._unchanged_since is not None
            if self._record and time.monotonic() - self._unchanged_since < LAPSE_SECONDS:
                return False
            self.term += 1
            return self._commit(self.entries, self._renewed()) and self.confirm()

    def confirm(self, by_writing: bool = False) -> bool:
        """Whether the lock is still ours, and will be for long enough to send a message."""
        with self._using_store():
            for _ in self._attempts():
                if not self.is_ours:
                    break
                if self._is_fresh(_RENEWAL_SECONDS) and not by_writing:
                    return True
                if self._commit(self.entries, self._renewed()):
                    return self._is_fresh(_VALID_SECONDS)
            return False

    def write(self, change: Callable[[BeatState], BeatState], release: bool = False) -> bool:
        """Store the entries, even if the lock has passed to another beat. False if that failed."""
        with self._using_store():
            for _ in self._attempts():
                record = (None if release else self._renewed()) if self.is_ours else self._record
                if self._commit(change(self.entries), record):
                    return True
            return False

    def watch(self) -> None:
        """Call this or `acquire` every second, to keep the connection alive."""
        with self._using_store():
            self._load()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Within the block, a thread renews the lock for as long as it is ours."""
        self._working_since = time.monotonic()
        try:
            yield
        finally:
            self._working_since = None

    def close(self) -> None:
        self._is_closed.set()
        with self._mutex:
            with suppress(BrokerUnavailable):
                if self.is_ours:
                    self.write(lambda entries: entries, release=True)
            self._store.close()

    def _renew_during_work(self) -> None:
        while not self._is_closed.wait(1):
            since = self._working_since
            if since is not None and 1 < time.monotonic() - since < _LONGEST_WORK:
                with self._mutex, suppress(BrokerUnavailable):
                    if self.is_ours and not self._is_closed.is_set():
                        self.confirm()

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        with self._mutex:
            try:
                yield
            except BrokerUnavailable:
                # The owner could not renew the lock either, so its time starts again.
                self._unchanged_since = None
                raise

    def _attempts(self) -> Iterator[None]:
        """Yields after each load that a commit can follow."""
        for _ in range(_ATTEMPTS):
            if self._load():
                yield
            time.sleep(_PAUSE)

    def _load(self) -> bool:
        stored = self._store.load()
        self._note(stored.state)
        return self._upgrade.advance(stored) and not stored.is_claimed

    def _note(self, stored: bytes | None) -> None:
        before = self._record
        if stored != self._stored:
            self.entries = beat_state.read_beat_state(stored)
            self._stored, self._record = stored, beat_state.read_lock(stored)
        if self._record != before or self._unchanged_since is None:
            self._unchanged_since = time.monotonic()

    def _commit(self, entries: BeatState, record: LockRecord | None) -> bool:
        started = time.monotonic(), time.time()
        state = beat_state.write_beat_state(entries, record)
        if self._store.commit(state, []) is None:
            return False
        self._note(state)
        if self.is_ours:
            self._renewed_at = started
        return True

    def _renewed(self) -> LockRecord:
        # Never the same as an earlier record, or another beat could miss that it has changed.
        self._renewals += 1
        return LockRecord(self._owner, self._renewals)

    def _is_fresh(self, seconds: float) -> bool:
        monotonic, wall = self._renewed_at
        return max(time.monotonic() - monotonic, time.time() - wall) < seconds
