"""Which revoked ids a worker lists, when it knows more than a peer would keep."""

import pytest

from celery_wire.protocol.safety.revocation import Revocation, read_revocation, write_revocation
from celery_wire.worker.core.revocations import Revocations

ROOM_FOR_FOUR = 200


def revoke(ids):
    return Revocation(list(ids))


def hello(ids):
    return Revocation(list(ids), from_peer=True)


@pytest.mark.parametrize(
    ("history", "listed"),
    [
        ([revoke("a"), revoke("bc"), revoke("d"), revoke("e")], "bcde"),
        ([revoke("a"), revoke("bcde"), revoke("a")], "cdea"),
        ([revoke("a"), hello("zyxwv")], "xwva"),
        ([revoke("a"), hello("azyxw")], "yxwa"),
        ([hello("zyxwv"), revoke("z")], "xwvz"),
        ([hello("a"), hello("zyxwv")], "xwav"),
        ([hello("zyxwv"), hello("a")], "xwva"),
        ([revoke("abcd"), hello("z")], "abcd"),
    ],
)
def test_a_peers_ids_push_out_no_fresher_one(history, listed):
    running, restarted = Revocations(), Revocations()
    for until, revocation in enumerate(history):
        running.add(revocation, until)
        restarted.add(read_revocation(write_revocation(revocation)), until)
    assert running.newest(ROOM_FOR_FOUR) == restarted.newest(ROOM_FOR_FOUR) == list(listed)


def test_a_forgotten_id_is_not_listed():
    revocations = Revocations()
    revocations.add(hello("a"), 1)
    revocations.add(hello("b"), 3)
    revocations.forget_expired(2)
    assert revocations.newest(ROOM_FOR_FOUR) == ["b"]
