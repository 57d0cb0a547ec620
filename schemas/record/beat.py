"""The reference's beat, whose state is recorded: `python -m schemas.record.beat URL`."""

import sys

from celery_wire import App
from celery_wire.beat.main import run_beat
from celery_wire.beat.scheduler import NativeBeat

SCHEDULE: dict[str, dict[str, object]] = {
    "poll": {"task": "proj.poll", "schedule": 30},
    "weekly": {"task": "proj.report", "schedule": "0 8 * * mon"},
}

if __name__ == "__main__":
    run_beat(NativeBeat(App("proj", broker=sys.argv[1], beat_schedule=SCHEDULE)))
