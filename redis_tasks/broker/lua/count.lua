-- Counts a queue's jobs. Changes nothing.
-- KEYS: base, ready.
-- Reply: {now, ready, scheduled, running, dead, the oldest ready job or nil, descriptions of the
-- live processes}.
-- needs: waiting

local running, workers = 0, {}
local leased = call('ZRANGE', base .. 'leases', 0, -1, 'WITHSCORES')
for i = 1, #leased, 2 do
  running = running + held_by(leased[i])
  if tonumber(leased[i + 1]) > now then
    workers[#workers + 1] = call('HGET', base .. 'workers', leased[i]) or nil
  end
end
local count, oldest = waiting()
return { now, count, call('ZCARD', base .. 'scheduled'), running, call('ZCARD', base .. 'dead'), oldest, workers }
