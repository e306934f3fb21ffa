-- Reports whether a queue holds anything. Changes nothing.
-- KEYS: base, ready. Reply: {a count that is above 0 if it has work for a worker, one that is above
-- 0 if it has dead jobs or is paused}.
-- needs: waiting

local work = waiting() + call('EXISTS', base .. 'parked', list_at(CANCELLED_PRIORITY), outgoing, outgoing_shared)
for _, consumer in ipairs(call('ZRANGE', base .. 'leases', 0, -1)) do
  work = work + held_by(consumer)
end
return { work, call('EXISTS', base .. 'dead', base .. 'paused') }
