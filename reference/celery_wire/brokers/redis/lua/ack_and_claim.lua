-- Acknowledge `acks` (REDIS-016), then claim up to `room` messages, stopping once they add up to
-- `bytes`. Keys: the lists to claim from, most urgent first, then some of their parked sets.
-- `lists` gives each list's rank, the suffix of its entries, and the position of its
-- parked set if that has tasks that are due. Lists of one rank take turns, so that no queue
-- starves another. Returns the positions of the lists that are empty, and a tag, a position and an
-- envelope for each message.
for first = 1, #request.acks, 1000 do  -- Lua can pass only so many arguments to a call.
    local tags = {unpack(request.acks, first, math.min(first + 999, #request.acks))}
    local settled = 0
    for _, set in ipairs({claims, marked}) do
        local ours = {}
        if settled < #tags then
            for number, is_member in ipairs(redis.call('SMISMEMBER', set, unpack(tags))) do
                if is_member == 1 then ours[#ours + 1] = tags[number] end
            end
        end
        if #ours > 0 then
            settled = settled + redis.call('SREM', set, unpack(ours))
            redis.call('ZREM', index, unpack(ours))
            redis.call('HDEL', unacked, unpack(ours))
        end
    end
end

local empty, claimed, tags, scored = {}, {}, {}, {}
local room, bytes, now = request.room, request.bytes, tonumber(request.now)
if room == 0 then return {empty, claimed} end
-- With no lease, nobody would look for these claims if we died.
if not redis.call('ZSCORE', leases, request.lease) then
    return redis.error_reply('the lease has lapsed')
end

local function claim_one(position)
    local suffix, parked = request.lists[position][2], request.lists[position][3]
    if parked then promote(key(position), key(parked), suffix, 1, bytes) end
    -- One at a time, since a message's size is known only once it has been taken (REDIS-008).
    local envelope = redis.pcall('RPOP', key(position))
    if type(envelope) ~= 'string' then
        -- Reading a key makes Redis tell this client of its next change.
        redis.call('EXISTS', key(position))
        empty[#empty + 1] = position
        return false
    end
    local start = string.find(envelope, '"delivery_tag"', 1, true)
    local tag = start and string.match(envelope, '^%s*:%s*"([%w._-]+)"', start + 14)
    local entry = '[' .. envelope .. suffix
    -- Some producers give every message the same tag, or none.
    if not tag or redis.call('HSETNX', unacked, tag, entry) == 0 then
        tag = request.new_tag_prefix .. room
        redis.call('HSET', unacked, tag, entry)
    end
    tags[#tags + 1] = tag
    scored[2 * #tags - 1], scored[2 * #tags] = now + #tags * TICK, tag
    local last = #claimed
    claimed[last + 1], claimed[last + 2], claimed[last + 3] = tag, position, envelope
    room, bytes = room - 1, bytes - #envelope
    return true
end

local position = 1
while position <= #request.lists and room > 0 and bytes > 0 do
    local rank, turns, turn = request.lists[position][1], {}, 1
    while position <= #request.lists and request.lists[position][1] == rank do
        turns[#turns + 1] = position
        position = position + 1
    end
    while turns[turn] and room > 0 and bytes > 0 do
        if claim_one(turns[turn]) then turns[#turns + 1] = turns[turn] end
        turn = turn + 1
    end
end
if #tags > 0 then
    redis.call('ZADD', index, unpack(scored))
    redis.call('SADD', claims, unpack(tags))
end
return {empty, claimed}
