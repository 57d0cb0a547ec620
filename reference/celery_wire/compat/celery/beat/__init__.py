"""Beat for a Celery app. Its own scheduler decides what is due and sends it, under our lock."""

from celery_wire.compat.celery.beat.service import CeleryBeat
from celery_wire.compat.celery.support import WORKS, Support

__all__ = ["SETTINGS", "CeleryBeat"]

# Celery's own service, scheduler and schedules read all of these.
SETTINGS: dict[str, Support] = {
    "beat_cron_starting_deadline": WORKS,
    "beat_enable_remote_control": WORKS,
    "beat_max_loop_interval": WORKS,
    "beat_remote_control_max_tick_age": WORKS,
    "beat_schedule": WORKS,
    "beat_schedule_filename": WORKS,
    "beat_scheduler": WORKS,
    "beat_sync_every": WORKS,
}
