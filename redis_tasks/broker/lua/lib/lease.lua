-- needs: base

local leases = base .. 'leases'

-- After an outage every lease looks expired. So after a gap in renewals, everyone gets one
-- more lease in which to show that they are alive.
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
