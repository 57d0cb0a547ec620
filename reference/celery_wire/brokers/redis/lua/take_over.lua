-- Take over the claims of lapsed leases (SAFE-002), and claims older than the visibility timeout
-- (REDIS-017). Keys: the sets of the leases that the values name, then the parked sets that this
-- worker serves. Returns the tags taken, each lease's in the order in which they were claimed.
local taken, now = {}, server_time()

local function take(tag)
    if not is_ours(tag) then
        redis.call('SADD', claims, tag)
        taken[#taken + 1] = tag
    end
end

local function is_parked(tag)
    local number = #ARGV
    while key(number) and not redis.call('ZSCORE', key(number), tag) do number = number + 1 end
    return key(number) ~= nil
end

for number = 1, #ARGV - 1 do
    local lapsed_at = tonumber(redis.call('ZSCORE', leases, value(number)))
    if lapsed_at and lapsed_at <= now then
        -- A claim made well after the lease ended is another worker's, under the same tag.
        -- Marked claims are scored a grace period ahead.
        local latest = lapsed_at - now + request.now + request.clock_skew + request.grace
        local tags, scores = redis.call('SMEMBERS', key(number)), {}
        for _, tag in ipairs(tags) do scores[tag] = tonumber(redis.call('ZSCORE', index, tag) or 0) end
        table.sort(tags, function(one, other) return scores[one] < scores[other] end)
        for _, tag in ipairs(tags) do
            if scores[tag] <= latest then take(tag) end
        end
        redis.call('DEL', key(number))
        redis.call('ZREM', leases, value(number))
    end
end
for _, tag in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', request.stale, 'LIMIT', 0, 500)) do
    redis.call('ZADD', index, request.now, tag)
    -- A parked task that only waits for its turn would lose its place.
    if not is_parked(tag) then take(tag) end
end
return taken
