"""The worker. docs/architecture.md is its map.

`core` decides what becomes of each message, with no I/O. `loop` feeds it inputs and performs its
actions, through `pool`, which runs tasks, and `io`, which stores, publishes and acknowledges.
"""

from celery_wire.worker.main import patch_for_gevent, run_worker

__all__ = ["patch_for_gevent", "run_worker"]
