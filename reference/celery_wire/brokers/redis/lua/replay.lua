-- Move a quarantined message back to its list. Keys: the stream and the list. Values: the entry's
-- id and its envelope.
if #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1]) == 1 then
    redis.call('LPUSH', KEYS[2], ARGV[2])
    redis.call('XDEL', KEYS[1], ARGV[1])
end
