"""The headers that the reference adds to a message. Celery needs to understand none."""

# On every task that we send: the Unix time of sending.
SENT_HEADER = "celery-wire-sent"
# On a parked message for which `task-received` has been sent. Its value is the `retries`.
SEEN_HEADER = "celery-wire-seen"
# On a message that is parked for a rate limit: when it can start, and the seconds between starts.
START_AT_HEADER = "celery-wire-turn"
# On a message to an errback that takes (request, exc, traceback): the last two, as JSON.
FAILURE_HEADER = "celery-wire-failure"
# On a quarantined message or a failed task on RabbitMQ: its label.
LABEL_HEADER = "celery-wire-quarantine"
# On a record in the same streams: the digest of the entry that was replayed or dropped.
REMOVED_HEADER = "celery-wire-removed"
# On the record of an at-most-once start on RabbitMQ: a number that its worker knows it by.
RECORD_HEADER = "celery-wire-record"
# On the same: the queue that it goes to if its worker is lost.
CUT_OFF_HEADER = "celery-wire-cut-off"


def due_now_headers() -> dict[str, None]:
    """What to change in a parked message of protocol 2, so that a worker runs it at once."""
    return {"eta": None, SENT_HEADER: None}
