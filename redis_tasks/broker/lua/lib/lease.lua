-- A lease is a consumer's score in `leases`. Once it has passed, any worker may sweep the consumer.
-- needs: base

local leases = base .. 'leases'

-- Extends every lease if nobody has renewed one for a while. After an outage of Redis they would
-- all look expired, though their consumers are alive.
local function forgive_outage(lease)
  local last = tonumber(call('GETSET', base .. 'renewed', now))
  if not last or now - last > lease * 0.4 then
    for _, consumer in ipairs(call('ZRANGEBYSCORE', leases, '-inf', now + lease)) do
      call('ZADD', leases, now + lease, consumer)
    end
  end
end

local function renew(consumer, lease)
  call('ZADD', leases, now + lease, consumer)
end
