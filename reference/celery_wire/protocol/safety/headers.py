"""The headers that a worker adds to its copies of a message."""

# On a parked message for which `task-received` has been sent. Its value is the `retries`.
SEEN_HEADER = "celery-wire-seen"
# On a message that is parked for a rate limit: when it can start, and the seconds between starts.
START_AT_HEADER = "celery-wire-turn"
# On a message to an errback that takes (request, exc, traceback): the last two, as JSON.
FAILURE_HEADER = "celery-wire-failure"
# On a quarantined message on RabbitMQ: its label.
LABEL_HEADER = "celery-wire-quarantine"
# On a record in a quarantine on RabbitMQ: the digest of the entry that was replayed or dropped.
REMOVED_HEADER = "celery-wire-removed"
# On the record of an at-most-once start on RabbitMQ: a number that its worker knows it by.
RECORD_HEADER = "celery-wire-record"
# On the same: the queue that it goes to if its worker is lost.
CUT_OFF_HEADER = "celery-wire-cut-off"
