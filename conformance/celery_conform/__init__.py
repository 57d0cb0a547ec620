"""The conformance suite for Celery's protocol."""
