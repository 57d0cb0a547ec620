"""The recorded Celery worker. Its arguments are its settings, as JSON, and further options."""

import json
import sys

from .app import create_app
from .examples import HOST
from .taps import WORKER_QUEUE

if __name__ == "__main__":
    app = create_app(json.loads(sys.argv[1]))
    app.worker_main(
        [
            "--quiet",
            "worker",
            "--pool=solo",
            f"--hostname=worker@{HOST}",
            f"--queues={WORKER_QUEUE}",
            "--loglevel=critical",
            "--without-mingle",
            "--without-gossip",
            *sys.argv[2:],
        ]
    )
