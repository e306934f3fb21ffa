-- Counts a queue's jobs. Changes nothing.
-- KEYS: base, ready. Reply: see Counts in broker/counts.py.
-- needs: waiting

local SAMPLE = 10 -- of the waitlists

local running, workers, lapsed = 0, {}, {}
local leased = call('ZRANGE', base .. 'leases', 0, -1, 'WITHSCORES')
for i = 1, #leased, 2 do
  local held, description = held_by(leased[i]), call('HGET', base .. 'workers', leased[i])
  running = running + held
  if description and tonumber(leased[i + 1]) > now then
    workers[#workers + 1] = description
  elseif description then
    lapsed[#lapsed + 1] = { description, held }
  end
end

local count, heads, limited = waiting()
local limited_ids = {}
if limited > 0 then
  local function first_of(name)
    return name and call('ZRANGE', base .. 'gate:line:' .. name, 0, 0)[1]
  end
  local turns = base .. 'gate:turns:' -- these waitlists wait only for a worker
  local first_id = first_of(call('ZRANGE', turns, 0, 0)[1])
  heads[#heads + 1] = first_id and { 'HGET', base .. 'parked', first_id } or nil
  for _, name in ipairs(call('HRANDFIELD', base .. 'gates:limits', SAMPLE)) do
    if call('ZSCORE', turns, name) then
      limited = limited - call('ZCARD', base .. 'gate:line:' .. name)
    else
      limited_ids[#limited_ids + 1] = first_of(name)
    end
  end
end

local later = call('ZCARD', base .. 'scheduled') + call('ZCARD', base .. 'blocked')
local cancelled_in_lists = call('ZCARD', base .. 'cancelled') - call('LLEN', list_at(CANCELLED_PRIORITY))
return {
  now, count, later, running, call('ZCARD', base .. 'dead'), call('EXISTS', base .. 'paused'),
  heads, earliest(base .. 'scheduled') or false, workers, lapsed,
  call('ZRANGEBYSCORE', base .. 'workers:gone', now - 3600 * SECOND, '+inf'),
  #limited_ids > 0 and limited or 0, limited_ids, cancelled_in_lists,
}
