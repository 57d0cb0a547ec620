"""Beat sends periodic tasks. Any number can run: the one that holds the beat lock sends."""

import logging
import select
import signal
import time

from celery_wire.beat.signals import Signals
from celery_wire.client.app import App
from celery_wire.client.periodic import Entry, periodic_entries
from celery_wire.client.publishing import open_chords, plan_workflow
from celery_wire.errors import BackendUnavailable, BrokerUnavailable, SendRefused
from celery_wire.outage import Outage
from celery_wire.protocol import schedules
from celery_wire.protocol.safety.beat_state import BeatState, read_beat_state, write_beat_state
from celery_wire.protocol.text import printable

logger = logging.getLogger(__name__)

# The seconds between attempts to take or renew the lock.
_INTERVAL = 1.0


class Beat:
    """Sends an app's periodic tasks while it holds the lock. The caller's loop drives it."""

    def __init__(self, app: App) -> None:
        self._app = app
        app.check_beat()
        self._entries = periodic_entries(app)
        self._lock = app.broker.beat_lock(beat_name(app))
        # None while this beat does not hold the lock.
        self._state: BeatState | None = None
        self._due: dict[str, float] = {}
        self._renew_at = 0.0
        self.outage = Outage("broker")
        self.has_connected = False

    def seconds_to_work(self) -> float:
        """The seconds until `work` has something to do."""
        until_due = min(self._due.values(), default=time.time() + _INTERVAL) - time.time()
        return max(min(until_due, self._renew_at - time.monotonic()), self.outage.pause)

    def work(self) -> None:
        """Renew the lock and send what is due.

        An outage is retried. Its error is raised only if the broker has never been reached, and
        `broker_startup_timeout` has passed.
        """
        if self.seconds_to_work() > 0:
            return
        try:
            self._work()
        except (BrokerUnavailable, BackendUnavailable) as error:
            timeout = self._app.conf.broker_startup_timeout
            if not self.has_connected and self.outage.seconds >= timeout:
                raise
            # The last commit may or may not have been stored, so the state is loaded again.
            self._state, self._due, self._renew_at = None, {}, 0.0
            self.outage.failed(error)

    def close(self) -> None:
        self._lock.close()

    def _work(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._renew_at = time.monotonic() + _INTERVAL
            had_lock = self._state is not None
            has_lock, held_throughout = self._lock.hold()
            if not (has_lock and held_throughout and had_lock):
                self._state, self._due = None, {}
            if has_lock and self._state is None:
                self._state = read_beat_state(self._lock.load())
                logger.info("Beat leads, with %d periodic tasks", len(self._entries))
            elif not has_lock and (had_lock or not self.has_connected):
                logger.info("Beat stands by: another one leads")
            self.has_connected = True
        if self._state is not None:
            for entry in self._entries:
                if self._due.get(entry.name, 0) <= time.time():
                    self._state = self._tick(entry, self._state)
        self.outage.ended()

    def _tick(self, entry: Entry, state: BeatState) -> BeatState:
        """Send the entry if it is due, and return the state that is then stored."""
        name = printable(entry.name)
        decision = schedules.advance(
            entry.schedule, state.get(entry.name), entry.catch_up, time.time()
        )
        updated = state | {entry.name: decision.state}
        if decision.send:
            plan = plan_workflow(self._app, entry.signature.__json__(), replies=False).plan
            open_chords(self._app, plan)
            try:
                self._lock.commit(write_beat_state(updated), plan.sends)
                logger.info("Beat sent %s", name)
            except SendRefused as error:
                # One entry's bad route must not hold up the others.
                logger.error("Beat could not send %s, and skips this tick: %s", name, error)
                self._lock.commit(write_beat_state(updated), [])
        elif updated != state:
            self._lock.commit(write_beat_state(updated), [])
        if decision.skipped:
            remedy = "one run makes up for them" if decision.send else "catch_up is off"
            logger.warning("Beat missed ticks of %s while none ran: %s", name, remedy)
        self._due[entry.name] = entry.schedule.next_after(decision.state.last)
        return updated


def beat_name(app: App) -> str:
    """The name of the app's lock and state, so that several apps can share a broker."""
    return app.main or "default"


def run_beat(app: App) -> None:
    """Send periodic tasks until SIGTERM or SIGINT. Call it from the main thread."""
    beat = Beat(app)
    with Signals() as signals:
        try:
            while not set(signals.take()) - {signal.SIGCHLD}:
                beat.work()
                select.select([signals], [], [], max(beat.seconds_to_work(), 0))
        finally:
            beat.close()
