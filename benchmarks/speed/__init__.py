"""The reference beside Celery, dramatiq and taskiq. docs/speed.md has the method."""
