-- Store and publish results (RESULT-001, RESULT-002). Keys: the result keys. Values: their
-- lifetime in seconds (0 for none), 1 if only a waiting state may be replaced, 1 to store even if
-- Redis is full, and then the records.
local function stored_status(key)
    -- Lua is slow over a large value, and the status nearly always comes first.
    local start = redis.pcall('GETRANGE', key, 0, 63)
    if type(start) ~= 'string' or start == '' then return 'PENDING' end
    local status = string.match(start, '^{"status": ?"(%u+)"')
    if status then return status end
    local codec = string.sub(start, 1, 1) == '{' and cjson.decode or cmsgpack.unpack
    local readable, fields = pcall(codec, redis.call('GET', key))
    return readable and type(fields) == 'table' and fields.status or 'PENDING'
end

local waiting = {PENDING = true, RECEIVED = true, RETRY = true, REJECTED = true}

for number, key in ipairs(KEYS) do
    local status = stored_status(key)
    if status ~= 'SUCCESS' and (ARGV[2] == '0' or waiting[status]) then  -- RESULT-009
        local record = ARGV[number + 3]
        -- A full Redis lets a script go on once it has written anything.
        if ARGV[3] == '1' then redis.call('DEL', key) end
        if ARGV[1] == '0' then
            redis.call('SET', key, record)
        else
            redis.call('SET', key, record, 'EX', ARGV[1])
        end
        -- The user may be allowed no channel. Those who wait then find the result by reading.
        redis.pcall('PUBLISH', key, record)
    end
end
