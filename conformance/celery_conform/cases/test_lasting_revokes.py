"""The safety profile: revokes that no worker hears, and revokes among a great many others."""

import signal

from celery_conform.cases import checks, checks_command
from celery_conform.cases.test_control_revoke import PEER
from celery_conform.wire.messages import new_id

# As many as Celery's worker keeps.
OLD_IDS = 50_000


@checks("SAFE-029")
def test_revokes_a_task_while_no_worker_runs(harness):
    harness.require("worker", "revoke")
    namespace, id = harness.namespace(), new_id()
    controller = harness.controller(namespace=namespace)
    controller.start("revoke", {"task_id": id}, reply=False)
    controller.finish()
    harness.node(namespace=namespace).send(task_id=id).never_runs()


@checks_command("SAFE-030", needs=["revoke", "hello"])
def test_lists_a_fresh_revoke_among_a_peers_old_ones(harness):
    node, fresh = harness.node(namespace=harness.namespace()), new_id()

    def hello(**arguments):
        # Unlike `command`, this does not check each id against a schema, which takes seconds.
        return node.try_command("hello", from_node=PEER, **arguments)["revoked"]

    node.command("revoke", task_id=fresh)
    hello(revoked=[str(number) for number in range(OLD_IDS)])
    assert hello().count(fresh) == 1, "the reply to hello to list the revoked id once"
    node.adapter.signal(signal.SIGTERM)
    node.exits()
    node.start_again()
    node.listens()
    node.catch_up()
    assert hello().count(fresh) == 1, "the reply to hello to list the revoked id once"
