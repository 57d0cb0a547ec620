"""Deleting ready and parked tasks by what they are, and running parked ones now."""

from collections.abc import Callable, Sequence

from celery_wire.admin.tasks import identify
from celery_wire.brokers.base import Decision
from celery_wire.client.base_app import BaseApp
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage

# It gets the task without its arguments, and the message.
Chooser = Callable[[TaskMessage, Delivery], bool]


def delete(
    app: BaseApp, queues: Sequence[str], is_chosen: Chooser, ready: bool = True, parked: bool = True
) -> int:
    """Returns how many were deleted. As after any purge, their results stay PENDING."""

    def decide(delivery: Delivery) -> Decision:
        is_unwanted = is_chosen(identify(delivery, app.limits), delivery)
        return Decision.DROP if is_unwanted else Decision.KEEP

    admin = app.broker.admin
    # Parked ones first, since they become ready.
    reviews = [admin.review_parked] * parked + [admin.review_ready] * ready
    return sum(review(queue, decide) for queue in queues for review in reviews)


def run_now(app: BaseApp, queues: Sequence[str], is_chosen: Chooser) -> int:
    """Returns how many were made due. One of protocol 1, whose ETA is in its body, is left."""

    def decide(delivery: Delivery) -> Decision:
        task = identify(delivery, app.limits)
        return (
            Decision.REPLAY if task.protocol == 2 and is_chosen(task, delivery) else Decision.KEEP
        )

    return sum(app.broker.admin.review_parked(queue, decide) for queue in queues)
