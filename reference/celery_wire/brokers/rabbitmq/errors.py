"""What each of RabbitMQ's errors means to a worker, in one table.

RabbitMQ refuses a method by closing its channel, or the whole connection, with a text such as
"NOT_FOUND - no exchange 'x'". The same code can stand for a fault that passes and for one that
lasts, so the table goes by the text. A nack and an alarm have no text, and both pass.
"""

from enum import Enum, auto


class Kind(Enum):
    """What to do about an error."""

    # Wait, and try again.
    PASSING = auto()
    # This message or queue will be refused each time.
    REFUSED = auto()
    # Nothing will work until someone changes a URL, a user or a virtual host.
    MISCONFIGURED = auto()


# From 4.3 RabbitMQ refuses, by default, a queue that is neither durable nor exclusive.
NO_TRANSIENT_QUEUES = "transient_nonexcl_queues"
TRANSIENT_ADVICE = (
    "it is neither durable nor exclusive, which this RabbitMQ does not allow. Make it one of the "
    f"two, or set deprecated_features.permit.{NO_TRANSIENT_QUEUES} = true in rabbitmq.conf"
)

# The first row that is part of the text decides.
_ERRORS = (
    # A limit on connections, channels, queues or exchanges. Others may give theirs up.
    (") is reached", Kind.PASSING),
    ("ACCESS_REFUSED - Login was refused", Kind.MISCONFIGURED),
    ("NOT_ALLOWED - access to vhost", Kind.MISCONFIGURED),
    ("NOT_ALLOWED - vhost", Kind.MISCONFIGURED),
    (NO_TRANSIENT_QUEUES, Kind.MISCONFIGURED),
    ("ACCESS_REFUSED", Kind.REFUSED),
    # Arguments that differ from the queue's, a message over the size limit, or a bad property.
    ("PRECONDITION_FAILED", Kind.REFUSED),
    ("CONTENT_TOO_LARGE", Kind.REFUSED),
    ("NOT_FOUND - no exchange", Kind.REFUSED),
    # Our own words for a message that RabbitMQ has returned.
    ("no queue is bound to exchange", Kind.REFUSED),
)


def kind_of(error: object) -> Kind:
    """Any other error passes. A classic queue is NOT_FOUND, say, while its node is down."""
    return next((kind for text, kind in _ERRORS if text in str(error)), Kind.PASSING)


def is_lasting(error: object) -> bool:
    return kind_of(error) is not Kind.PASSING
