-- A lease is a consumer's score in `leases`. Once it has passed, any worker may sweep the consumer.
-- needs: base

local leases = base .. 'leases'

-- Returns whether it is unusually long since the last renewal of any lease.
local function follows_outage(last_renewal, lease)
  return now - (tonumber(last_renewal) or 0) > lease * 0.4
end

-- Extends every lease if nobody has renewed one for a while. After an outage of Redis they would
-- all look expired, though their consumers are alive.
local function forgive_outage(lease)
  if follows_outage(call('GETSET', base .. 'renewed', now), lease) then
    for _, consumer in ipairs(call('ZRANGEBYSCORE', leases, '-inf', now + lease)) do
      call('ZADD', leases, now + lease, consumer)
    end
  end
end

local function renew(consumer, lease)
  call('ZADD', leases, now + lease, consumer)
end
