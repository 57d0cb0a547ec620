-- Remove a quarantined message or a failed task. Keys: its stream, the stream's total size, and the
-- list to put it on. Values: the entry's id, its size or 0, and if it is replayed, its envelope.
if #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1]) == 1 then
    if ARGV[3] then redis.call('LPUSH', KEYS[3], ARGV[3]) end
    redis.call('XDEL', KEYS[1], ARGV[1])
    if ARGV[2] ~= '0' and redis.call('EXISTS', KEYS[2]) == 1 then
        redis.call('DECRBY', KEYS[2], ARGV[2])
    end
end
