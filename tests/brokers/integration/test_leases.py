import time

import redis

from tests.support.consumer import BlockingConsumer
from tests.support.stored_task import ENVELOPE


def test_a_lapsed_lease_does_not_cost_another_worker_its_claim(redis_url, project):
    app, now = project.app(redis_url), time.time()
    with redis.from_url(redis_url) as client, BlockingConsumer(app) as consumer:
        client.zadd("celery-wire.leases", {"dead": now - 600})
        for tag, claimed_at in {"abandoned": now - 610, "claimed-again": now}.items():
            client.sadd("celery-wire.claims.dead", tag)
            client.hset("unacked", tag, f'[{ENVELOPE},"","celery"]')
            client.zadd("unacked_index", {tag: claimed_at})
        consumer.call(consumer.consumer.take_over)
        assert client.llen("celery") == 1
        assert client.hkeys("unacked") == [b"claimed-again"]
        assert not client.exists("celery-wire.claims.dead")
