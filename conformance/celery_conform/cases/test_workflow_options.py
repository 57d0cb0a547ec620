"""The messages that a worker builds from signatures: their options, and their queue."""

from datetime import timedelta, timezone

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import ROUTED_QUEUES, typed
from celery_conform.cases.test_producer_brokers import assert_leads_to
from celery_conform.drivers.probe import replaces, returns, sends
from celery_conform.drivers.workflows import Flow, composite, embedded, id_of, ids_in
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import from_now, new_id, read_time

ROUNDING = timedelta(seconds=1)
INDIA = timezone(timedelta(hours=5, minutes=30))
ETA, EXPIRES = (from_now(days * 86400).astimezone(INDIA) for days in (2, 3))
LIMITS = {"priority": 6, "time_limit": 30, "soft_time_limit": 20.5}
PLAIN_OPTIONS = {
    "seconds": {"countdown": 600, "expires": 1200.5},
    "text": {"eta": ETA.isoformat(), "expires": EXPIRES.isoformat()},
}
# An adapter does not decode typed values in the signatures that the probe gives it.
OPTIONS = PLAIN_OPTIONS | {
    "typed": {
        "eta": typed("datetime", ETA.isoformat()),
        "expires": typed("datetime", EXPIRES.isoformat()),
    },
}


def assert_applies_options(flow, times, start):
    """`start` is given a signature, and sends a task that makes the worker send that signature."""
    before = from_now(0) - ROUNDING
    start(flow.signature(**times, **LIMITS))
    message = flow.next()
    after = from_now(0) + ROUNDING
    for header, option, moment in [("eta", "countdown", ETA), ("expires", "expires", EXPIRES)]:
        if "countdown" in times:
            earliest, latest = (each + timedelta(seconds=times[option]) for each in (before, after))
        else:
            earliest, latest = moment - ROUNDING, moment + ROUNDING
        found = read_time(message.headers[header])
        assert earliest <= found <= latest, f"the header {header} between {earliest} and {latest}"
    assert message.headers["timelimit"] == [30, 20.5]
    assert message.properties["priority"] == 6


@checks("FLOW-052")
@variants("times", PLAIN_OPTIONS)
def test_applies_the_options_of_a_signature(flow, times):
    assert_applies_options(flow, times, lambda signature: flow.send(sends(signature)))


@checks("FLOW-053")
@variants("times", OPTIONS)
def test_applies_the_options_of_a_callback(flow, times):
    assert_applies_options(flow, times, lambda signature: flow.send(callbacks=[signature]))


@checks("FLOW-054")
@variants("times", OPTIONS)
def test_applies_the_options_of_a_step(flow, times):
    assert_applies_options(flow, times, lambda signature: flow.send(chain=[signature]))


@checks("FLOW-055", needs=["chains"])
@variants("times", OPTIONS)
def test_applies_the_options_of_a_member(flow, times):
    def start(signature):
        flow.send(chain=[composite("group", {"task_id": new_id()}, tasks=[signature])])

    assert_applies_options(flow, times, start)


@checks("FLOW-056", needs=["redis-results"])
@variants("times", OPTIONS)
def test_applies_the_options_of_a_body(storing_flow, times):
    def start(signature):
        chord = storing_flow.chord(1)
        chord.body = signature
        storing_flow.send(**chord.member(0))

    assert_applies_options(storing_flow, times, start)


@checks("FLOW-057")
@variants("times", PLAIN_OPTIONS)
def test_applies_the_options_of_a_replacement(flow, times):
    assert_applies_options(flow, times, lambda signature: flow.send(replaces(signature)))


@checks("FLOW-054")
def test_keeps_the_options_of_later_steps(flow):
    later = flow.signature(**OPTIONS["seconds"], **LIMITS)
    flow.send(chain=[later, flow.signature()])
    (carried,) = embedded(flow.next(), "chain")
    kept = {name: carried["options"][name] for name in later["options"]}
    assert kept == later["options"], "the options of a later step, unchanged"


@checks("FLOW-054", needs=["callbacks"])
def test_passes_on_the_links_and_reply_queue_of_a_step(flow):
    callback, errback, reply_to = flow.signature(), flow.signature(), new_id()
    flow.send(chain=[flow.signature(link=[callback], link_error=[errback], reply_to=reply_to)])
    message = flow.next()
    assert ids_in(message, "callbacks") == [id_of(callback)], "the step's link in callbacks"
    assert ids_in(message, "errbacks") == [id_of(errback)], "the step's link_error in errbacks"
    assert message.properties["reply_to"] == reply_to, "the step's reply_to"


@checks("FLOW-054", needs=["chords", "redis-results"])
def test_passes_on_the_chord_of_a_step(storing_flow):
    flow, chord = storing_flow, storing_flow.chord(2)
    flow.send(chain=[flow.signature(chord=chord.body, group_id=chord.id, group_index=1)])
    body = embedded(flow.next(), "chord")
    assert body, "the step's option chord in the embed's chord"
    assert id_of(body) == id_of(chord.body), "the chord's body, with its id"


def assert_inherits_nothing(flow, key):
    signature = flow.signature()
    del signature["options"]["task_id"]
    times = {"eta": from_now(-60).isoformat(), "expires": from_now(3600).isoformat()}
    own = {
        "timelimit": [300, 200],
        "retries": 2,
        "shadow": "another.name",
        "group": new_id(),
        "group_index": 4,
        "ignore_result": True,
    }
    task = flow.send(errbacks=[flow.signature()], **{key: [signature]}, **times, **own)
    message = flow.next()
    copied = [name for name, value in own.items() if message.headers.get(name) == value]
    # A copied time can be written in another form.
    copied += [name for name in times if message.headers.get(name) is not None]
    copied += [name for name in ("callbacks", "errbacks") if embedded(message, name)]
    assert not copied, f"nothing of the ended task in the next message, but it has its {copied}"
    ids = [message.headers["id"], message.properties.get("correlation_id")]
    assert task.id not in ids, "a new id for a signature that has no task_id"


@checks("FLOW-058")
def test_gives_a_callback_nothing_of_the_ended_task(flow):
    assert_inherits_nothing(flow, "callbacks")


@checks("FLOW-059")
def test_gives_a_step_nothing_of_the_ended_task(flow):
    assert_inherits_nothing(flow, "chain")


@checks("FLOW-060", needs=["routing"])
def test_sends_a_step_without_a_queue_to_its_default_queue(harness):
    flow = Flow(worker := harness.worker(queues=ROUTED_QUEUES))
    step = flow.signature()
    del step["options"]["queue"]
    with worker.wire.intercept(worker.queue) as poll:
        flow.prepare(chain=[step]).send("reports")
        message = worker.adapter.until(poll, f"the step in the default queue {worker.queue!r}")
    assert message.headers["id"] == id_of(step), "the step in the default queue"


@checks("FLOW-060", needs=["routing"])
def test_sends_a_step_to_its_exchange(harness):
    flow = Flow(worker := harness.worker(queues=ROUTED_QUEUES))
    step = flow.signature(exchange="office", routing_key=flow.queue)
    del step["options"]["queue"]
    worker.wire.bind(flow.queue, "office", flow.queue)
    flow.send(chain=[step])
    assert flow.next().headers["id"] == id_of(step), "the step in the queue bound with its key"


@checks("FLOW-061")
def test_declares_the_queue_of_a_step(flow):
    step = flow.signature(queue=f"not-yet-declared-{new_id()}")
    flow.send(chain=[step])
    queue = step["options"]["queue"]
    assert flow.worker.take(queue).headers["id"] == id_of(step), "the step in its queue"
    flow.worker.wire.declare(queue)


@checks("FLOW-062")
def test_gives_a_step_an_envelope_of_its_own(flow):
    tasks = [flow.send(returns(number), chain=[flow.signature()]) for number in range(2)]
    steps = flow.sent(2)
    for step in steps:
        assert_valid("redis-envelope", step.envelope)
        assert_leads_to(flow.worker, step, flow.queue)
    tags = {task.tag for task in tasks} | {step.properties["delivery_tag"] for step in steps}
    assert len(tags) == 4, "a new delivery tag for each step"
