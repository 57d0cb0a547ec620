"""The `celery-wire` command."""
