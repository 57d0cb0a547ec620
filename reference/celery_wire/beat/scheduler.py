"""Sending periodic tasks. Any number of these may run: one leads, and the others stand by."""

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
from celery_wire.protocol.schedules import Mark
from celery_wire.protocol.text import printable

logger = logging.getLogger(__name__)

# The lead is renewed, or tried for, this often.
_INTERVAL = 1.0


class Beat:
    def __init__(self, app: App) -> None:
        self._app = app
        app.check_beat()
        self._entries = periodic_entries(app)
        self._lead = app.broker.beat_lock(beat_name(app))
        # None while another beat leads.
        self._marks: dict[str, Mark] | None = None
        self._due: dict[str, float] = {}
        self._renew_at = 0.0
        self.outage = Outage("broker")
        self.has_connected = False

    def seconds_to_work(self) -> float:
        until_due = min(self._due.values(), default=time.time() + _INTERVAL) - time.time()
        return max(min(until_due, self._renew_at - time.monotonic()), self.outage.pause)

    def work(self) -> None:
        """Raises the broker's error only once it has been away too long at the very start."""
        if self.seconds_to_work() > 0:
            return
        try:
            self._work()
        except (BrokerUnavailable, BackendUnavailable) as error:
            patience = self._app.conf.broker_startup_timeout
            if not self.has_connected and self.outage.seconds >= patience:
                raise
            # A commit may have gone through or not. The broker's record will tell.
            self._marks, self._due, self._renew_at = None, {}, 0.0
            self.outage.failed(error)

    def close(self) -> None:
        self._lead.close()

    def _work(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._renew_at = time.monotonic() + _INTERVAL
            had_lead = self._marks is not None
            has_lead, is_unbroken = self._lead.hold()
            if not (has_lead and is_unbroken and had_lead):
                self._marks, self._due = None, {}
            if has_lead and self._marks is None:
                self._marks = schedules.read_marks(self._lead.load())
                logger.info("Beat leads, with %d periodic tasks", len(self._entries))
            elif not has_lead and (had_lead or not self.has_connected):
                logger.info("Beat stands by: another one leads")
            self.has_connected = True
        if self._marks is not None:
            for entry in self._entries:
                if self._due.get(entry.name, 0) <= time.time():
                    self._marks = self._tick(entry, self._marks)
        self.outage.ended()

    def _tick(self, entry: Entry, marks: dict[str, Mark]) -> dict[str, Mark]:
        name = printable(entry.name)
        verdict = schedules.advance(
            entry.schedule, marks.get(entry.name), entry.catch_up, time.time()
        )
        updated = marks | {entry.name: verdict.mark}
        if verdict.send:
            plan = plan_workflow(self._app, entry.signature.__json__(), replies=False).plan
            open_chords(self._app, plan)
            try:
                self._lead.commit(schedules.write_marks(updated), plan.sends)
                logger.info("Beat sent %s", name)
            except SendRefused as error:
                # One entry's bad route must not hold up the others.
                logger.error("Beat could not send %s, and skips this tick: %s", name, error)
                self._lead.commit(schedules.write_marks(updated), [])
        elif updated != marks:
            self._lead.commit(schedules.write_marks(updated), [])
        if verdict.skipped:
            made_up = "one run makes up for them" if verdict.send else "catch_up is off"
            logger.warning("Beat missed ticks of %s while none ran: %s", name, made_up)
        self._due[entry.name] = entry.schedule.next_after(verdict.mark.last)
        return updated


def beat_name(app: App) -> str:
    """Apps of different names can share a broker, each with a beat of its own."""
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
