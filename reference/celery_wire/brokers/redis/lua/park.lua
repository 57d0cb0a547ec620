-- Turn claims into parked entries. Each of `claims` is a tag, a new tag, the due time and the
-- queue. Keys: the set of queues, then each claim's parked set. Values: the new entries.
-- Scored by its due time, an entry is restored by Celery one visibility timeout later (SAFE-015).
for number, claim in ipairs(request.claims) do
    if settle(claim[1]) then
        redis.call('HSET', unacked, claim[2], value(number))
        redis.call('ZADD', index, claim[3], claim[2])
        redis.call('ZADD', key(number + 1), claim[3], claim[2])
        redis.call('SADD', key(1), claim[4])
        -- A write ends Redis's reports on a key, even this client's own. Reading it renews them.
        redis.call('EXISTS', key(number + 1))
    end
end
