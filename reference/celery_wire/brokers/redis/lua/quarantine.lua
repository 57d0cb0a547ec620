-- Move the claim `tag` to quarantine (SAFE-019). Keys: the set of queues, and the stream.
-- Values: the stream entry's fields and their values. A broadcast is no claim, and has no tag.
if not request.tag or is_ours(request.tag) then
    redis.call('XADD', key(2), '*', unpack(ARGV, 2))
    redis.call('SADD', key(1), request.queue)
    if request.tag then settle(request.tag) end
end
