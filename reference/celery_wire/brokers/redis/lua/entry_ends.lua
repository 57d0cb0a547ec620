-- The end of some entries, which has their exchanges and routing keys. Key: `unacked`. Values: the
-- tags. It stops after about a mebibyte of entries, so the reply can be shorter than the request.
local ends, bytes = {}, 0
for number, tag in ipairs(ARGV) do
    local entry = redis.call('HGET', KEYS[1], tag) or ''
    ends[number], bytes = string.sub(entry, -2048), bytes + #entry
    if bytes > 1048576 then break end
end
return ends
