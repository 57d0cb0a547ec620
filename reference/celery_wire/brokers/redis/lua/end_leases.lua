-- End both leases. One that still has claims lapses now instead, so that the next worker finds them.
for set, lease in pairs({[claims] = request.lease, [marked] = request.marked_lease}) do
    if redis.call('EXISTS', set) == 0 then
        redis.call('ZREM', leases, lease)
    else
        redis.call('ZADD', leases, server_time(), lease)
    end
end
