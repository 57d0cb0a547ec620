"""The unchanged Celery app, on our worker."""

WORKER = ["celery-wire", "-A", "benchmarks.speed.apps.with_celery", "worker", "-c", "2"]
