-- Count a chord's member, once however often it reports (FLOW-025, FLOW-049), and claim the body if
-- it was the last (FLOW-026, FLOW-028). Values: the member's name, its score and its part; the
-- keys' lifetime; a token and its lifetime; 1 to join even if Redis is full.
local parts, counted, size, correction, claim = unpack(KEYS)
if redis.call('GET', claim) == 'done' then return 'waiting' end
-- A full Redis lets a script go on once it has written anything.
if ARGV[7] == '1' then redis.call('SREM', counted, '') end
if redis.call('SISMEMBER', counted, ARGV[1]) == 0 then
    redis.call('ZADD', parts, ARGV[2], ARGV[3])
    redis.call('SADD', counted, ARGV[1])
end
local seconds = math.max(redis.call('TTL', size), ARGV[4])
for number = 1, 4 do redis.call('EXPIRE', KEYS[number], string.format('%d', seconds)) end
local expected = redis.call('GET', size)
if not expected or redis.call('ZCARD', parts) < expected + (redis.call('GET', correction) or 0) then
    return 'waiting'
end
return redis.call('SET', claim, ARGV[5], 'NX', 'EX', ARGV[6]) and 'claimed' or 'contested'
