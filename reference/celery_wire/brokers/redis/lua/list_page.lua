-- Read a page of a list that workers are taking from, or remove some of that page. Key: the list.
-- Values: the message that the page follows, or nothing for the front; how many messages were ahead
-- of the page when that was last seen; the page's length; and any digests of messages to remove.
-- Returns how many are ahead of the page now, and its messages or the number that were removed.
local list, previous, ahead, length = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if previous ~= '' and redis.call('LINDEX', list, -ahead) ~= previous then
    local index = redis.call('LPOS', list, previous, 'RANK', -1, 'MAXLEN', ahead + 10000)
    ahead = index and redis.call('LLEN', list) - index or 0
end
local page = redis.call('LRANGE', list, -ahead - length, -ahead - 1)
if #ARGV == 3 then return {ahead, page} end

local unwanted, removed = {}, 0
for number = 4, #ARGV do unwanted[ARGV[number]] = true end
-- A full Redis lets a script go on once it has written anything.
redis.call('LTRIM', list, 0, -1)
for number, message in ipairs(page) do
    if unwanted[redis.sha1hex(message)] then
        redis.call('LSET', list, number - #page - ahead - 1, 'celery-wire.removed')
        removed = removed + 1
    end
end
if removed > 0 then redis.call('LREM', list, -removed, 'celery-wire.removed') end
return {ahead, removed}
