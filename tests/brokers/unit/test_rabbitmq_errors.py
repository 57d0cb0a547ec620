import pytest

from celery_wire.brokers.rabbitmq.errors import Kind, kind_of


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("ACCESS_REFUSED - Login was refused using authentication", Kind.MISCONFIGURED),
        ("NOT_ALLOWED - vhost a not found", Kind.MISCONFIGURED),
        ("NOT_ALLOWED - access to vhost 'a' refused for user 'b'", Kind.MISCONFIGURED),
        (
            "NOT_ALLOWED - access to vhost 'a': connection limit (2) is reached",
            Kind.PASSING,
        ),
        ("ACCESS_REFUSED - write access to exchange 'amq.default'", Kind.REFUSED),
        ("PRECONDITION_FAILED - message size 9 is larger than configured max size 8", Kind.REFUSED),
        ("PRECONDITION_FAILED - queue limit in vhost 'a' (2) is reached", Kind.PASSING),
        ("NOT_FOUND - no exchange 'a' in vhost '/'", Kind.REFUSED),
        ("NOT_FOUND - home node 'a' of durable queue 'b' is down or inaccessible", Kind.PASSING),
        ("INTERNAL_ERROR", Kind.PASSING),
        ("something new", Kind.PASSING),
    ],
)
def test_kind_of(text, kind):
    assert kind_of(f"RabbitMQ refused: (400) {text}") is kind
