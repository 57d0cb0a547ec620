-- Move parked entries that are due to the front of their lists, stopping once they add up to
-- `bytes`. Keys: a list and its parked set, in pairs. `suffixes` has the suffix of each pair's
-- entries. Returns, for each pair, how many were moved and the next due time.
local reply, bytes = {}, request.bytes
for number, suffix in ipairs(request.suffixes) do
    local list, parked, envelopes, tags = key(2 * number - 1), key(2 * number), {}, {}
    for _, tag in ipairs(redis.call('ZRANGEBYSCORE', parked, '-inf', request.now, 'LIMIT', 0, 500)) do
        if bytes <= 0 then break end
        local entry = redis.call('HGET', unacked, tag)
        if entry then
            table.insert(envelopes, 1, string.sub(entry, 2, -#suffix - 1))
            bytes = bytes - #entry
        end
        tags[#tags + 1] = tag
    end
    if #envelopes > 0 then redis.call('RPUSH', list, unpack(envelopes)) end
    if #tags > 0 then
        redis.call('HDEL', unacked, unpack(tags))
        redis.call('ZREM', index, unpack(tags))
        redis.call('ZREM', parked, unpack(tags))
    end
    reply[number] = {#envelopes, redis.call('ZRANGE', parked, 0, 0, 'WITHSCORES')[2] or false}
end
return reply
