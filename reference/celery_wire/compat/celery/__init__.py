"""Running an unchanged `celery.Celery` app. Nothing else in the library imports Celery.

We deliver the messages. Celery's own tracer runs each task, and its backend stores each result.
"""

from celery_wire.compat.celery.app import CeleryApp

__all__ = ["CeleryApp"]
