"""Checks captured messages against the spec: `celery-conform validate` and `tap`."""
