-- Reports what is left to do, for --burst and the check at start-up. Changes nothing.
-- KEYS: base, ready.
-- Reply: {jobs that are ready or due, {{consumer, deadline, jobs held, version}, ...}}.
-- needs: waiting

local consumers = {}
local leased = call('ZRANGE', base .. 'leases', 0, -1, 'WITHSCORES')
for i = 1, #leased, 2 do
  local name = leased[i]
  local version = call('HGET', base .. 'versions', name) or ''
  consumers[#consumers + 1] = { name, tonumber(leased[i + 1]), held_by(name), version }
end
local left = call('LLEN', list_at(CANCELLED_PRIORITY)) + call('EXISTS', outgoing, outgoing_shared)
if call('EXISTS', base .. 'paused') == 0 then
  local count, _, on_waitlists = waiting()
  local stalled = call('SCARD', base .. 'gates:stalled')
  if stalled > 0 and stalled >= call('HLEN', base .. 'gates:limits') then
    count = count - on_waitlists -- each of them waits for a job that is delayed or dead
  end
  left = left + count + call('ZCOUNT', base .. 'scheduled', '-inf', now)
end
return { left, consumers }
