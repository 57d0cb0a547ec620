-- Put claims back at the front of their lists. Each of `claims` is a tag and how many of the keys
-- are its lists. Values: the envelopes.
local used = 0
for number, claim in ipairs(request.claims) do
    if is_ours(claim[1]) then
        -- Push first: a script that fails half way is not undone.
        if redis.call('HEXISTS', unacked, claim[1]) == 1 then
            for list = used + 1, used + claim[2] do redis.call('RPUSH', key(list), value(number)) end
        end
        settle(claim[1])
    end
    used = used + claim[2]
end
