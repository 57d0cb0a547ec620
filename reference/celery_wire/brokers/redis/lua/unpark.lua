-- Move parked tasks to the front of their list, the latest first, so that they end up in order.
-- Keys: `unacked`, its index, the list and its parked set. Values: the suffix of the entries, and
-- the bytes after which to stop. Returns how many were moved, and how many are left.
local moved, bytes = 0, tonumber(ARGV[2])
-- A full Redis lets a script go on once it has written anything.
redis.call('HDEL', KEYS[1], '')
for _, tag in ipairs(redis.call('ZRANGE', KEYS[4], 0, 499, 'REV')) do
    if bytes <= 0 then break end
    local entry = redis.call('HGET', KEYS[1], tag)
    if entry then
        redis.call('RPUSH', KEYS[3], string.sub(entry, 2, -#ARGV[1] - 1))
        moved, bytes = moved + 1, bytes - #entry
    end
    redis.call('HDEL', KEYS[1], tag)
    redis.call('ZREM', KEYS[2], tag)
    redis.call('ZREM', KEYS[4], tag)
end
return {moved, redis.call('ZCARD', KEYS[4])}
