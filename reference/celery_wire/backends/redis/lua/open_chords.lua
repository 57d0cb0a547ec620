-- Store the sizes of chords. Keys: each chord's size and claim. Values: 1 to forget that a chord of
-- the same id has ended, 1 to store even if Redis is full, then each chord's size and lifetime.
for number = 1, #KEYS, 2 do
    -- A full Redis lets a script go on once it has written anything.
    if ARGV[2] == '1' then redis.call('DEL', KEYS[number]) end
    redis.call('SET', KEYS[number], ARGV[number + 2], 'EX', ARGV[number + 3])
    if ARGV[1] == '1' then redis.call('DEL', KEYS[number + 1]) end
end
