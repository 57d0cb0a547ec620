-- Promote about `bytes` of the tasks that are due. Keys: a list and its parked set, in pairs.
-- `suffixes` has the suffix of each pair's entries. Returns, for each pair, whether any task was
-- moved, and the due time of the first that is still parked.
local reply, bytes = {}, request.bytes
for number, suffix in ipairs(request.suffixes) do
    local parked, before = key(2 * number), bytes
    bytes = promote(key(2 * number - 1), parked, suffix, 500, bytes)
    reply[number] = {bytes < before, redis.call('ZRANGE', parked, 0, 0, 'WITHSCORES')[2] or false}
end
return reply
