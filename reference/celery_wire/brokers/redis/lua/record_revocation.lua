-- Record a revoke (SAFE-017). Keys: the revocations, and `unacked_index`. Values: the record, the
-- earliest time to count its lifetime from, and that lifetime. Returns when it may be forgotten.
-- A full Redis lets a script go on once it has written anything.
redis.call('ZREM', KEYS[1], '')
-- Parked tasks are scored by their ETA, and any of them might be the one that is revoked.
local furthest = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
local forget_at = string.format('%.6f', math.max(ARGV[2], furthest or 0) + ARGV[3])
redis.call('ZADD', KEYS[1], 'GT', forget_at, ARGV[1])
return forget_at
