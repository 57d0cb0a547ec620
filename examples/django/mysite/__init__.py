# `shared_task` sends through this app, so Django has to load it.
from mysite.celery import app as celery_app

__all__ = ["celery_app"]
