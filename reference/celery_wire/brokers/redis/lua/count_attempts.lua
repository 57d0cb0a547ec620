-- Delete the first ARGV[1] counts, and raise each of the others, to last ARGV[2] seconds.
for number, count in ipairs(KEYS) do
    if number <= tonumber(ARGV[1]) then
        redis.call('DEL', count)
    else
        -- A full Redis lets a script go on once it has written anything.
        redis.call('EXPIRE', count, ARGV[2])
        redis.call('INCR', count)
        redis.call('EXPIRE', count, ARGV[2])
    end
end
