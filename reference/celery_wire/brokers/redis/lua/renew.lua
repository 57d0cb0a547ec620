-- Extend both leases and the scores of our claims, so that no peer restores them (SAFE-009).
-- Returns 1 if the main lease was still there, and if `wants_lapsed`, some leases that have lapsed.
local function score(set, time)
    local tags, scored = redis.call('ZINTER', 2, set, index, 'WEIGHTS', 0, 1), {}
    for number, tag in ipairs(tags) do
        scored[#scored + 1] = time - (#tags - number) * TICK
        scored[#scored + 1] = tag
        if #scored == 2000 or number == #tags then
            redis.call('ZADD', index, 'XX', unpack(scored))
            scored = {}
        end
    end
end

local now = server_time()
local added = redis.call('ZADD', leases, now + request.seconds, request.lease)
score(claims, request.now)
score(marked, request.later)
if redis.call('EXISTS', marked) == 1 then
    redis.call('ZADD', leases, now + request.grace, request.marked_lease)
else
    redis.call('ZREM', leases, request.marked_lease)
end
local lapsed = request.wants_lapsed
    and redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, 9) or {}
return {1 - added, lapsed}
