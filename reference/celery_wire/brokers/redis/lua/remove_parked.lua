-- Delete a parked task, or put it at the front of its list. Keys: `unacked`, its index, the list
-- and its parked set. Values: the tag, and any envelope to push. Returns 0 if it was not parked.
if redis.call('ZREM', KEYS[4], ARGV[1]) == 0 then return 0 end
if ARGV[2] and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then
    redis.call('RPUSH', KEYS[3], ARGV[2])
end
redis.call('ZREM', KEYS[2], ARGV[1])
return redis.call('HDEL', KEYS[1], ARGV[1])
