"""Beat sends periodic tasks. Any number can run: the first to commit a tick has sent it."""

import logging
import time
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct, structs

from celery_wire.beat.base import NextRun
from celery_wire.beat.identity import beat_name, entry_id
from celery_wire.beat.listing import next_runs
from celery_wire.beat.progress import Progress
from celery_wire.beat.upgrade import Upgrade
from celery_wire.brokers.base import BeatStore, QueueUnavailable, Refusals
from celery_wire.client.app import App
from celery_wire.client.periodic import Entry, periodic_entries
from celery_wire.client.publishing import open_chords, plan_workflow
from celery_wire.client.send_hooks import with_hooks_headers_or_without
from celery_wire.errors import (
    BackendUnavailable,
    BrokerBlocked,
    BrokerMisconfigured,
    BrokerUnavailable,
    SendRefused,
)
from celery_wire.outage import Outage
from celery_wire.protocol import schedules
from celery_wire.protocol.routing import Send
from celery_wire.protocol.safety.beat_state import EntryState
from celery_wire.protocol.text import printable

logger = logging.getLogger(__name__)

# The most seconds between two loads of the state.
_INTERVAL = 1.0
# The seconds to wait for another beat's commit.
_PAUSE = 0.1
_COMMIT_ATTEMPTS = 5
_SKIPPED = "Beat could not send %s, and skips this tick: %s"


class _Tick(Struct, frozen=True):
    """What was decided for an entry in the state `before`, and the messages that go with it."""

    name: str
    before: EntryState | None
    decision: schedules.TickDecision
    sends: Sequence[Send] = ()
    is_refused: bool = False


class NativeBeat:
    """Sends those ticks of an app's entries that no other beat has."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._entries = periodic_entries(app)
        self._progress = Progress([(entry_id(app, each), each) for each in self._entries])
        # Entries that the broker may refuse. Each is committed alone, so as not to hold up others.
        self._suspects: set[str] = set()
        self._postponed: set[str] = set()
        # The state of a commit that ended in an error, and may have been stored all the same.
        self._unconfirmed: bytes | None = None
        self._leads: bool | None = None
        self._load_at = self._paused_until = 0.0
        self.outage = Outage("broker")
        self.has_connected = False

    @cached_property
    def _store(self) -> BeatStore:
        return self._app.broker.beat_store(beat_name(self._app))

    @cached_property
    def _upgrade(self) -> Upgrade:
        return Upgrade(self._store)

    def describe(self) -> str:
        return f"{len(self._entries)} periodic tasks"

    def next_runs(self) -> list[NextRun]:
        return list(next_runs(self._app))

    def seconds_to_work(self) -> float:
        """The seconds until `work` has something to do."""
        now = time.monotonic()
        soonest = min(self._progress.next_time - time.time(), self._load_at - now)
        return max(soonest, self._paused_until - now, self.outage.pause)

    def work(self) -> None:
        """Send what is due.

        An outage is retried. Its error is raised only if the broker has never been reached, and
        it turns us away or `broker_startup_timeout` has passed.
        """
        if self.seconds_to_work() > 0:
            return
        try:
            self._work()
        except BrokerUnavailable as error:
            self.has_connected |= isinstance(error, BrokerBlocked)
            is_late = self.outage.seconds >= self._app.conf.broker_startup_timeout
            if not self.has_connected and (is_late or isinstance(error, BrokerMisconfigured)):
                raise
            self._load_at = 0.0
            self.outage.failed(error)
        else:
            self.outage.ended()

    def close(self) -> None:
        self._store.close()

    def _work(self) -> None:
        if not self._load() or self._progress.next_time > (now := time.time()):
            return
        ticks = [tick for entry in self._progress.due(now) if (tick := self._plan(entry, now))]
        alone = [tick for tick in ticks if tick.name in self._suspects]
        together = [tick for tick in ticks if tick.name not in self._suspects]
        if together or self._progress.refresh_at <= now:
            self._send(together)
        for tick in alone:
            self._send([tick])

    def _load(self) -> bool:
        """Load the state, and return whether a commit can follow."""
        self._load_at = time.monotonic() + _INTERVAL
        stored = self._store.load()
        self.has_connected = True
        if not self._upgrade.advance(stored):
            self._paused_until = self._load_at
            return False
        self._progress.loaded(stored.state, by_another=stored.state != self._unconfirmed)
        if self._progress.left_to_others:
            self._log_role()
        if stored.is_claimed:
            self._paused_until = time.monotonic() + _PAUSE
        return not stored.is_claimed

    def _plan(self, entry: Entry, now: float) -> _Tick | None:
        """None if the entry has to wait for its queue or the backend. The others do not."""
        before = self._progress.states[entry.name]
        decision = schedules.advance(entry.schedule, before, entry.catch_up, now)
        tick = _Tick(entry.name, before, decision)
        if not decision.send:
            return tick
        plan = plan_workflow(self._app, entry.signature.__json__(), replies=False).plan
        try:
            self._store.declare(plan.sends)
            open_chords(self._app, plan)
        except SendRefused as error:
            logger.error(_SKIPPED, printable(entry.name), error)
            return tick
        except (QueueUnavailable, BackendUnavailable) as error:
            if entry.name not in self._postponed:
                logger.warning("Trying again to send %s: %s", printable(entry.name), error)
            self._postponed.add(entry.name)
            self._progress.postpone(entry.name, time.time() + _INTERVAL)
            return None
        self._postponed.discard(entry.name)
        sends = [with_hooks_headers_or_without(self._app, send) for send in plan.sends]
        return structs.replace(tick, sends=sends)

    def _send(self, ticks: list[_Tick]) -> None:
        """After a lost race the messages are kept, or a slow beat would lose the next race too."""
        for _ in range(_COMMIT_ATTEMPTS):
            still_due = [tick for tick in ticks if tick.before == self._progress.states[tick.name]]
            if ticks and not still_due:
                return
            ticks = still_due
            try:
                if self._commit(ticks):
                    return
            except SendRefused as error:
                self._suspects.update(tick.name for tick in ticks)
                if len(ticks) != 1:
                    logger.error("Beat had one of %d periodic tasks refused: %s", len(ticks), error)
                    self._load()
                    return
                logger.error(_SKIPPED, printable(ticks[0].name), error)
                ticks = [structs.replace(ticks[0], sends=(), is_refused=True)]
            if not self._load():
                return

    def _commit(self, ticks: list[_Tick]) -> bool:
        if self._paused_until > time.monotonic():
            return False
        now = time.time()
        state = self._progress.state_after({tick.name: tick.decision for tick in ticks}, now)
        self._unconfirmed = state
        refusals = self._store.commit(state, [send for tick in ticks for send in tick.sends])
        self._unconfirmed = None
        if refusals is None:
            return False
        self._progress.committed(state, [tick.name for tick in ticks], now)
        self._suspects.difference_update(tick.name for tick in ticks if not tick.is_refused)
        self._log_role()
        for tick in ticks:
            _log_tick(tick, refusals)
        return True

    def _log_role(self) -> None:
        entries, others = len(self._progress.states), len(self._progress.left_to_others)
        if (leads := others < entries or not entries) == self._leads:
            return
        self._leads = leads
        if leads:
            logger.info("Beat leads, with %d periodic tasks", entries)
        else:
            logger.info("Beat stands by: another one leads")


def _log_tick(tick: _Tick, refusals: Refusals) -> None:
    name = printable(tick.name)
    routes = [(send.route.exchange, send.route.routing_key) for send in tick.sends]
    if causes := [refusals[route] for route in routes if route in refusals]:
        logger.error(_SKIPPED, name, causes[0])
    elif tick.sends:
        logger.info("Beat sent %s", name)
    if tick.decision.skipped:
        remedy = "one run makes up for them" if tick.decision.send else "catch_up is off"
        logger.warning("Beat missed ticks of %s while none ran: %s", name, remedy)
