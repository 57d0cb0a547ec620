"""A Celery app's code outside its tasks, which Celery runs in its main process.

Here it runs in the service child, beside Celery's own Worker and Consumer objects, which are
built and never started.
"""
