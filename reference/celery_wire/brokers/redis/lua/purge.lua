-- Delete a list and some of its parked tasks. Keys: `unacked`, its index, the list and its parked
-- set. Returns how many messages it deleted, and how many parked ones are left for the next call.
local count = redis.call('LLEN', KEYS[3])
redis.call('UNLINK', KEYS[3])
for _, tag in ipairs(redis.call('ZRANGE', KEYS[4], 0, 199)) do
    count = count + redis.call('HDEL', KEYS[1], tag)
    redis.call('ZREM', KEYS[2], tag)
    redis.call('ZREM', KEYS[4], tag)
end
return {count, redis.call('ZCARD', KEYS[4])}
