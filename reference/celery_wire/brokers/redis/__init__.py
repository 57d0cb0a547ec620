"""Redis as a broker, on the keys that Celery uses (spec chapter 5)."""
