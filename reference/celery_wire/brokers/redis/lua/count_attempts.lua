-- Delete the first ARGV[1] counts, and raise each of the others, to last ARGV[2] seconds.
-- The first attempt is stored as 0.
for number, count in ipairs(KEYS) do
    if number <= tonumber(ARGV[1]) then
        redis.call('DEL', count)
    else
        -- A full Redis lets a script go on once it has written anything.
        if redis.call('EXPIRE', count, ARGV[2]) == 1 then
            redis.call('INCR', count)
        else
            redis.call('SET', count, 0, 'EX', ARGV[2])
        end
    end
end
