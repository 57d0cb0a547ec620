"""Running an unchanged `celery.Celery` app. Nothing else in the library imports Celery.

We deliver the messages. Celery's own code does all else: it reads the command line, sets up
logging, decodes bodies, runs each task and stores each result.
"""

import celery

from celery_wire.errors import ConfigurationError

_OLDEST, _NEWEST = (5, 4), (5, 7)

# Before any module of this package is imported, since each uses Celery's private names.
if not _OLDEST <= tuple(celery.VERSION[:2]) <= _NEWEST:
    raise ConfigurationError(
        f"Celery {celery.__version__} is installed, and celery-wire runs apps on Celery 5.4 to 5.7"
    )
