-- The start of every script that touches a worker's claims. Each script moves messages in one
-- atomic step, so a crash drops none (SAFE-001).
--
-- A claim is Celery's entry in `unacked` and `unacked_index` (REDIS-014), plus its tag in one of
-- the worker's two sets: `marked` for at-most-once tasks that may have started, `claims` for all
-- others. A worker touches a claim only while one of its sets holds the tag. So a worker that was
-- taken for dead cannot settle what is now another's.
local unacked, index, leases, claims, marked = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local request = cjson.decode(ARGV[1])
-- A worker's claims are scored this far apart, so that a peer can restore them in their order.
local TICK = 1e-6

-- A full Redis lets a script go on once it has written anything, and only workers can empty it.
redis.call('HDEL', unacked, '')

-- The script's own keys and values follow those above.
local function key(number) return KEYS[number + 5] end
local function value(number) return ARGV[number + 1] end

local function server_time()
    local time = redis.call('TIME')
    return time[1] + time[2] / 1e6
end

local function is_ours(tag)
    return redis.call('SISMEMBER', claims, tag) + redis.call('SISMEMBER', marked, tag) > 0
end

-- End our claim on a tag, and tell whether it was ours to end.
local function settle(tag)
    if redis.call('SREM', claims, tag) + redis.call('SREM', marked, tag) == 0 then return false end
    redis.call('ZREM', index, tag)
    return redis.call('HDEL', unacked, tag) == 1
end
