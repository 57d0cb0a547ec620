-- Take over the claims of lapsed leases (SAFE-002), and claims older than the visibility timeout
-- (REDIS-017). Keys: the sets of the leases that the values name. Returns the tags taken.
local taken, now = {}, server_time()

local function take(tag)
    if not is_ours(tag) then
        redis.call('SADD', claims, tag)
        taken[#taken + 1] = tag
    end
end

for number = 1, #ARGV - 1 do
    local lapsed_at = tonumber(redis.call('ZSCORE', leases, value(number)))
    if lapsed_at and lapsed_at <= now then
        -- A claim made well after the lease ended is another worker's, under the same tag.
        -- Marked claims are scored a grace period ahead.
        local latest = lapsed_at - now + request.now + request.clock_skew + request.grace
        for _, tag in ipairs(redis.call('SMEMBERS', key(number))) do
            if tonumber(redis.call('ZSCORE', index, tag) or 0) <= latest then take(tag) end
        end
        redis.call('DEL', key(number))
        redis.call('ZREM', leases, value(number))
    end
end
for _, tag in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', request.stale, 'LIMIT', 0, 500)) do
    redis.call('ZADD', index, request.now, tag)
    take(tag)
end
return taken
