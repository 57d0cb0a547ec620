"""The safety profile: a broker or a result store that is away, silent or unwilling."""

import signal

from celery_conform.cases import checks
from celery_conform.messages import from_now
from celery_conform.probe import HOLD, returns

SILENCE_SECONDS = 2


def is_within_celerys_reach(bench, wire, queue, task, eta):
    if wire.waiting(queue):
        return True
    if bench.broker == "rabbitmq":
        return False
    tags = wire.client.zrangebyscore("unacked_index", 0, eta.timestamp() + 1)
    claims = [wire.unacked(tag.decode()) for tag in tags]
    return any(claim[0]["headers"]["id"] == task.id and claim[2] == queue for claim in claims)


@checks("SAFE-014", "SAFE-015", "SAFE-023", needs=["eta"])
def test_comes_through_a_restart_of_the_broker(bench):
    server = bench.server_to_restart()
    sites = [bench.site(server=server) for _ in range(2)]
    staying, leaving = (bench.worker(site=site) for site in sites)
    eta = from_now(2)
    task = leaving.send(eta=eta.isoformat())
    leaving.catch_up()
    leaving.adapter.signal(signal.SIGTERM)
    leaving.exits()
    server.restart()
    staying.wire, leaving.wire = map(bench.second_wire, sites)
    staying.catch_up()
    leaving.adapter.until(
        lambda: task.calls or is_within_celerys_reach(bench, leaving.wire, "celery", task, eta),
        "the waiting task to be where Celery would find it",
        outlives_adapter=True,
    )
    leaving.start_again()
    assert task.runs().at >= eta


@checks("SAFE-023", needs=["redis-results"])
def test_resumes_after_its_connections_are_cut(bench):
    site = bench.site("redis")
    network = bench.proxy(site, "broker_url")
    worker = bench.worker(site=site)
    task = worker.send(HOLD, returns(None))
    call = task.runs()
    worker.give_time()
    network.refuse()
    worker.give_time()
    network.restore()
    call.answer(returns(None))
    assert task.result()["status"] == "SUCCESS"
    worker.catch_up()


@checks("SAFE-024")
def test_resumes_after_its_connections_go_silent(bench):
    site = bench.site()
    network = bench.proxy(site, "broker_url")
    worker = bench.worker(site=site, silence_timeout=SILENCE_SECONDS)
    worker.give_time()  # So that the worker is idle, and waits for no answer of its own.
    network.strand_clients()
    worker.send().runs(within=6 * SILENCE_SECONDS)


@checks("SAFE-001", "SAFE-025", needs=["redis-results"])
def test_waits_for_the_result_store(bench):
    site = bench.site("redis")
    network = bench.proxy(site, "result_backend")
    worker = bench.worker(site=site)

    def end_during_an_outage():
        task = worker.send(HOLD, returns("kept"))
        call = task.runs()
        network.refuse()
        call.answer(returns("kept"))
        return task

    task = end_during_an_outage()
    worker.give_time()
    if bench.broker == "redis":
        assert worker.wire.has(worker.queue, task.tag)
    else:
        worker.has_not_settled(task)
        network.restore()
        worker.start_again()
        task = end_during_an_outage()
        worker.give_time()
    network.restore()
    assert task.result()["result"] == "kept"


@checks("SAFE-026")
def test_reports_a_refused_send_on_that_send(bench):
    site = bench.site()
    if bench.broker == "rabbitmq":
        bench.set_policy(site, {"max-length": 1, "overflow": "reject-publish"})
    producer = bench.producer(site=site)
    producer.submit("first")
    if bench.broker == "redis":
        producer.wire.client.set(producer.queue, "not a list")
    assert "error" in producer.try_to_submit("refused")
    if bench.broker == "redis":
        producer.wire.client.delete(producer.queue)
    else:
        producer.take()
    assert producer.send("innocent").arguments[0] == ["innocent"]
