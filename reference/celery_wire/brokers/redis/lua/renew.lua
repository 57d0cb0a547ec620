-- Extend both leases and the scores of our claims, so that no peer restores them (SAFE-009).
-- Returns 1 if the main lease was still there, and if `wants_lapsed`, some leases that have lapsed.
local function score(set, time)
    local tags, scored = redis.call('SMEMBERS', set), {}
    for number, tag in ipairs(tags) do
        scored[#scored + 1] = time
        scored[#scored + 1] = tag
        if #scored == 2000 or number == #tags then
            redis.call('ZADD', index, 'XX', unpack(scored))
            scored = {}
        end
    end
    return #tags
end

local now = server_time()
local added = redis.call('ZADD', leases, now + request.seconds, request.lease)
score(claims, request.now)
if score(marked, request.later) > 0 then
    redis.call('ZADD', leases, now + request.grace, request.marked_lease)
else
    redis.call('ZREM', leases, request.marked_lease)
end
local lapsed = request.wants_lapsed
    and redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, 9) or {}
return {1 - added, lapsed}
