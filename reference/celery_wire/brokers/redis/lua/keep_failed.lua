-- Keep a failed task, and delete the oldest that are over a limit. Keys: the set of queues, the
-- stream, and its total size. Values: the queue, the limits in milliseconds, entries and bytes, and
-- the entry's fields, of which `size` is the first. Returns 0 if there is no room for the entry.
local stream, total = KEYS[2], KEYS[3]
local age, most, room, size = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[6]
local count = redis.call('XLEN', stream)
local used = count > 0 and tonumber(redis.call('GET', total)) or 0

-- Failed tasks must never fill a Redis, which would then refuse new tasks.
local info = redis.pcall('INFO', 'memory')
local limit = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
if limit > 0 then
    room = math.min(room, (limit - string.match(info, '\nused_memory:(%d+)') + used) / 10)
end
if tonumber(size) > room then return 0 end

local id = redis.call('XADD', stream, '*', unpack(ARGV, 5))
local expired = string.format('%d', math.max(string.match(id, '%d+') - age, 0))
count, used = count + 1, used + size
for _ = 1, 1000 do  -- After a limit was lowered, later calls delete the rest.
    local is_over = count > 1 and (count > most or used > room)
    local oldest = redis.call('XRANGE', stream, '-', is_over and '+' or expired, 'COUNT', 1)[1]
    if not oldest then break end
    redis.call('XDEL', stream, oldest[1])
    count, used = count - 1, used - (tonumber(oldest[2][2]) or 0)
end
redis.call('SET', total, string.format('%d', used), 'PX', ARGV[2])
redis.call('PEXPIRE', stream, ARGV[2])
redis.call('SADD', KEYS[1], ARGV[1])
return 1
