-- Push envelopes onto a list although Redis is at `maxmemory`, which lets a script go on once it
-- has written anything. Keys: the list, and any key that is a hash or absent.
redis.call('HDEL', KEYS[2], '')
redis.call('LPUSH', KEYS[1], unpack(ARGV))
