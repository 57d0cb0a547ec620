-- Mark claims as at most once, or remove the mark (SAFE-008). Each of `claims` is a tag, whether
-- to mark it, and the suffixes of an entry for its own queue and for the cut-off queue. Whoever
-- restores a claim, Celery included, sends it to the queue that its entry names.
-- Returns 1 for each claim that was ours, and 0 for any other.
local answers = {}
for number, claim in ipairs(request.claims) do
    local tag, from, to, old, new, score = claim[1], claims, marked, claim[3], claim[4], request.later
    if not claim[2] then from, to, old, new, score = to, from, new, old, request.now end
    local entry = is_ours(tag) and redis.call('HGET', unacked, tag)
    answers[number] = entry and 1 or 0
    if entry and redis.call('SMOVE', from, to, tag) == 1 then
        redis.call('HSET', unacked, tag, string.sub(entry, 1, -#old - 1) .. new)
        redis.call('ZADD', index, score, tag)
    end
end
redis.call('ZADD', leases, server_time() + request.grace, request.marked_lease)
return answers
