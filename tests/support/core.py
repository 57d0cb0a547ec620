"""Reading the actions that the worker's core returns."""

from celery_wire.protocol.encoding import Limits
from celery_wire.worker.core.actions import Settle, Step
from celery_wire.worker.core.claims import Core


def core_of(policies, max_attempts=3):
    return Core(policies, Limits(), max_attempts)


def claims(wanted, actions):
    """The claims of the actions that are this step, or of this class."""
    is_class = isinstance(wanted, type)
    return [
        c for action, c in actions if (isinstance(action, wanted) if is_class else action is wanted)
    ]


def ids(wanted, actions):
    return [claim.task.id for claim in claims(wanted, actions)]


def started(actions):
    return ids(Step.START, actions)


def settles(actions):
    """Each as the task's id, what is stored, and what becomes of the message."""
    return [(c.task.id, a.store, a.disposition) for a, c in actions if isinstance(a, Settle)]
