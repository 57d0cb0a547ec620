-- Delete a chord's keys, and mark it as done for ARGV[1] seconds (FLOW-029).
redis.call('UNLINK', unpack(KEYS, 1, 4))
redis.call('SET', KEYS[5], 'done', 'EX', ARGV[1])
