-- Counts a queue's jobs. Changes nothing.
-- KEYS: base, ready.
-- Reply: {now, ready, scheduled, running, dead, 1 if paused, commands to read the next jobs,
-- when the first scheduled job is due or nil, descriptions of the live processes}.
-- needs: waiting

local running, workers = 0, {}
local leased = call('ZRANGE', base .. 'leases', 0, -1, 'WITHSCORES')
for i = 1, #leased, 2 do
  running = running + held_by(leased[i])
  if tonumber(leased[i + 1]) > now then
    workers[#workers + 1] = call('HGET', base .. 'workers', leased[i]) or nil
  end
end
local count, heads = waiting()
local next_in_turn = call('ZRANGE', base .. 'gate:turns:', 0, 0)[1] -- it waits only for a worker
local first_id = next_in_turn and call('ZRANGE', base .. 'gate:line:' .. next_in_turn, 0, 0)[1]
heads[#heads + 1] = first_id and { 'HGET', base .. 'parked', first_id } or nil
local later = call('ZCARD', base .. 'scheduled') + call('ZCARD', base .. 'blocked')
return {
  now, count, later, running, call('ZCARD', base .. 'dead'), call('EXISTS', base .. 'paused'),
  heads, earliest(base .. 'scheduled') or false, workers,
}
