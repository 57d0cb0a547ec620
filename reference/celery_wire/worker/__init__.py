"""The worker.

`core` decides, with no I/O: inputs go in, and the `actions` come out. `loop` performs them,
through the `pool` that runs tasks and the `outbox` that stores, publishes and acknowledges.
"""

from celery_wire.worker.main import patch_for_gevent, run_worker

__all__ = ["patch_for_gevent", "run_worker"]
