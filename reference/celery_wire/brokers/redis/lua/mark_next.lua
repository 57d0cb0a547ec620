-- As mark.lua, for one claim. A pool process calls it for each task, so it decodes no JSON.
-- Returns 1 if the claim was ours.
local unacked, index, leases, claims, marked = unpack(KEYS)
local marked_lease, grace, score, tag, old, new = unpack(ARGV)
local entry = redis.call('HGET', unacked, tag)
if not entry then return 0 end
-- This write comes first, since a full Redis allows it, and then lets the script go on.
if redis.call('SMOVE', claims, marked, tag) == 0 then
    return redis.call('SISMEMBER', marked, tag)
end
redis.call('HSET', unacked, tag, string.sub(entry, 1, -#old - 1) .. new)
redis.call('ZADD', index, score, tag)
redis.call('ZADD', leases, redis.call('TIME')[1] + 1 + grace, marked_lease)
return 1
