"""Apps whose tasks are at most once, with a grace period that a test can wait for."""

import json
import uuid

from click.testing import CliRunner

from celery_wire.cli.main import main
from tests.support.project import OURS

SHORT_LEASES = """
import sys
from celery_wire.brokers.rabbitmq import record_queues
from celery_wire.brokers.redis import consumer, leases

if "worker" in sys.argv:
    record_queues.GRACE_SECONDS = leases.GRACE_SECONDS = {grace}
    leases.LEASE_SECONDS = 2
    consumer._TAKEOVER_DELAY = consumer._TAKEOVER_INTERVAL = 0
"""


def at_most_once_app(project, broker, backend, library=OURS, grace=60, source="", **settings):
    source = SHORT_LEASES.format(grace=grace) + source
    return project.app(broker, backend, source, library, task_acks_late=False, **settings)


def our_worker(project, app, *options):
    """For a Celery app, `project.worker` would start Celery's."""
    defaults = "-c", "1", "-l", "info", "-n", f"{uuid.uuid4().hex[:8]}@test"
    worker = project.start(OURS, "-A", app.main, "worker", *defaults, *options)
    worker.wait_for_log(" ready.")
    return worker


def quarantined(url):
    listing = CliRunner().invoke(main, ["-b", url, "quarantine", "list", "--json"])
    return {entry["task_id"] for entry in json.loads(listing.stdout)}
