"""Runs an implementation with real Celery as its peer, for `--against`. See docs/against.md."""
