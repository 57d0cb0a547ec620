from contextlib import closing

from benchmarks.speed.traffic import AmqpCounter


def test_amqp_methods_are_counted_in_both_directions(amqp_url, project):
    with closing(AmqpCounter(amqp_url)) as counter:
        app = project.app(counter.url)
        app.send_task("echo", [0])
        before = counter.commands
        app.send_task("echo", [1])
        # The confirm can reach the sender just before it is counted.
        assert counter.commands - before in (1, 2, 3)
