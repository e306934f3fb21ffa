-- Reports whether a queue has no jobs of any kind, and isn't paused. Changes nothing.
-- KEYS: base, ready. Reply: 1 if so, or else 0.
-- needs: waiting

local count = waiting() + call('EXISTS', base .. 'parked', list_at(CANCELLED_PRIORITY), outgoing, outgoing_shared)
for _, consumer in ipairs(call('ZRANGE', base .. 'leases', 0, -1)) do
  count = count + held_by(consumer)
end
return count + call('EXISTS', base .. 'dead', base .. 'paused') == 0 and 1 or 0
