"""A worker's Lua scripts. Each moves messages in one atomic step, so a crash drops none.

A claim is Celery's entry in `unacked` and `unacked_index`, plus its tag in the worker's own set.
A worker touches a claim only while that set holds the tag, so one that was taken for dead cannot
settle what is now another's.
"""

_PRELUDE = """
local unacked, index, claims, leases = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local request = cjson.decode(ARGV[1])

-- A full Redis lets a script go on once it has written anything. Workers are what empties it.
redis.call('HDEL', unacked, '')

local function server_time()
    local time = redis.call('TIME')
    return time[1] + time[2] / 1e6
end

-- End our claim on a tag, and tell whether it was ours to end.
local function settle(tag)
    if redis.call('SREM', claims, tag) == 0 then return false end
    redis.call('ZREM', index, tag)
    return redis.call('HDEL', unacked, tag) == 1
end

local function page(number) return ARGV[number + 1] end
"""

# Acknowledge `acks`, then claim up to `room` messages from `lists`, in their order.
# Returns a tag, a list's position and an envelope for each message.
EXCHANGE = (
    _PRELUDE
    + """
local reply = {}
-- Lua can pass only so many arguments to a call.
for first = 1, #request.acks, 1000 do
    local tags = {unpack(request.acks, first, math.min(first + 999, #request.acks))}
    local ours = {}
    for number, is_ours in ipairs(redis.call('SMISMEMBER', claims, unpack(tags))) do
        if is_ours == 1 then table.insert(ours, tags[number]) end
    end
    if #ours > 0 then
        redis.call('SREM', claims, unpack(ours))
        redis.call('ZREM', index, unpack(ours))
        redis.call('HDEL', unacked, unpack(ours))
    end
end
local room = request.room
if room == 0 then return reply end
-- With no lease, nobody would look for these claims if we died.
if not redis.call('ZSCORE', leases, request.lease) then
    return redis.error_reply('the lease has lapsed')
end
for position, list in ipairs(request.lists) do
    local envelopes = redis.pcall('RPOP', list[1], room)
    local tags, scored, now = {}, {}, tostring(request.now)
    for _, envelope in ipairs(envelopes or {}) do
        local start = string.find(envelope, '"delivery_tag"', 1, true)
        local tag = start and string.match(envelope, '^%s*:%s*"([%w._-]+)"', start + 14)
        local entry = '[' .. envelope .. list[2]
        -- Some producers give every message the same tag, or none.
        if not tag or redis.call('HSETNX', unacked, tag, entry) == 0 then
            tag = request.spare .. room
            redis.call('HSET', unacked, tag, entry)
        end
        tags[#tags + 1] = tag
        scored[2 * #tags - 1], scored[2 * #tags] = now, tag
        local last = #reply
        reply[last + 1], reply[last + 2], reply[last + 3] = tag, position, envelope
        room = room - 1
    end
    if #tags > 0 then
        redis.call('ZADD', index, unpack(scored))
        redis.call('SADD', claims, unpack(tags))
    end
    if room == 0 then return reply end
end
-- Reading a key makes Redis tell this client of its next change.
for _, list in ipairs(request.lists) do redis.call('EXISTS', list[1]) end
return reply
"""
)

# Give the claim `tag` the entry that follows. Returns 1 if the claim was ours.
REWRITE = (
    _PRELUDE
    + """
if redis.call('SISMEMBER', claims, request.tag) == 0 then return 0 end
return redis.call('HEXISTS', unacked, request.tag) == 1
    and 1 + redis.call('HSET', unacked, request.tag, page(1)) or 0
"""
)

# Extend the lease and freshen our claims, so that no peer of either kind restores them.
# Returns 1 if the lease was still there.
RENEW = (
    _PRELUDE
    + """
local added = redis.call('ZADD', leases, server_time() + request.seconds, request.lease)
for _, tag in ipairs(redis.call('SMEMBERS', claims)) do
    redis.call('ZADD', index, 'XX', request.now, tag)
end
return 1 - added
"""
)

# Make our own the claims of lapsed leases, and those older than the visibility timeout.
# Returns how many were taken.
ADOPT = (
    _PRELUDE
    + """
local taken = 0
for _, lease in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', server_time(), 'LIMIT', 0, 9)) do
    if lease ~= request.lease then
        local theirs = request.claims_prefix .. lease
        -- A claim made well after the lease ended is another worker's, under the same tag.
        local ended = redis.call('ZSCORE', leases, lease) - server_time() + request.now
        for _, tag in ipairs(redis.call('SMEMBERS', theirs)) do
            if tonumber(redis.call('ZSCORE', index, tag) or 0) < ended + request.clock_skew then
                taken = taken + redis.call('SADD', claims, tag)
            end
        end
        redis.call('DEL', theirs)
        redis.call('ZREM', leases, lease)
    end
end
for _, tag in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', request.stale, 'LIMIT', 0, 500)) do
    redis.call('ZADD', index, request.now, tag)
    taken = taken + redis.call('SADD', claims, tag)
end
return taken
"""
)

# Put each [tag, lists] of `claims` back at the front of its lists. The envelopes follow.
RESTORE = (
    _PRELUDE
    + """
for number, claim in ipairs(request.claims) do
    if redis.call('SISMEMBER', claims, claim[1]) == 1 then
        -- Push first: a script that fails half way is not undone.
        if redis.call('HEXISTS', unacked, claim[1]) == 1 then
            for _, list in ipairs(claim[2]) do redis.call('RPUSH', list, page(number)) end
        end
        settle(claim[1])
    end
end
"""
)

# Turn each [tag, new tag, parked set, due time, queue] of `claims` into a parked entry.
# The entries follow. Scored by its due time, it is one that Celery restores, though late.
PARK = (
    _PRELUDE
    + """
for number, claim in ipairs(request.claims) do
    if settle(claim[1]) then
        redis.call('HSET', unacked, claim[2], page(number))
        redis.call('ZADD', index, claim[4], claim[2])
        redis.call('ZADD', claim[3], claim[4], claim[2])
        redis.call('SADD', request.queues, claim[5])
    end
end
"""
)

# Move parked entries that are due to the front of their lists.
# Returns how many were moved, and the next due time.
PROMOTE = (
    _PRELUDE
    + """
local moved, soonest = 0, false
for _, list in ipairs(request.lists) do
    local due = redis.call('ZRANGEBYSCORE', list[3], '-inf', request.now, 'LIMIT', 0, 500)
    for position = #due, 1, -1 do
        local tag = due[position]
        local entry = redis.call('HGET', unacked, tag)
        if entry then redis.call('RPUSH', list[1], string.sub(entry, 2, -#list[2] - 1)) end
        moved = moved + redis.call('HDEL', unacked, tag)
        redis.call('ZREM', index, tag)
        redis.call('ZREM', list[3], tag)
    end
    local first = redis.call('ZRANGE', list[3], 0, 0, 'WITHSCORES')[2]
    if first and (not soonest or tonumber(first) < tonumber(soonest)) then soonest = first end
end
return {moved, soonest}
"""
)

# Move the claim `tag` to the stream `key`. The stream entry's fields and values follow.
QUARANTINE = (
    _PRELUDE
    + """
if redis.call('SISMEMBER', claims, request.tag) == 1 then
    redis.call('XADD', request.key, '*', unpack(ARGV, 2))
    redis.call('SADD', request.queues, request.queue)
    settle(request.tag)
end
"""
)

# End the lease. If claims are left, it lapses now instead, so that the next worker finds them.
RESIGN = (
    _PRELUDE
    + """
if redis.call('EXISTS', claims) == 0 then
    redis.call('ZREM', leases, request.lease)
else
    redis.call('ZADD', leases, server_time(), request.lease)
end
"""
)
