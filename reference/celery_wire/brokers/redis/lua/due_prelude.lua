-- Parked tasks that are due go to the front of their list, ahead of its backlog. A push puts them
-- ahead of those that fell due earlier too, so they stay parked until the list has none of those.

-- Whether the list's next message was parked or restored.
local function starts_with_returned(list)
    local first = redis.pcall('LINDEX', list, -1)
    if type(first) ~= 'string' then return first end  -- A key of another type takes no push either.
    for _, sign in ipairs({'"celery-wire-seen":', '"redelivered":true', '"redelivered": true'}) do
        if string.find(first, sign, 1, true) then return true end
    end
    return false
end

-- Move up to `most` of them, stopping once they add up to `bytes`. Returns the bytes left.
local function promote(list, parked, suffix, most, bytes)
    local due = redis.call('ZRANGEBYSCORE', parked, '-inf', request.now, 'LIMIT', 0, most)
    if #due == 0 or starts_with_returned(list) then return bytes end
    local envelopes, tags = {}, {}
    for _, tag in ipairs(due) do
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
    return bytes
end

