-- needs: base

-- How many jobs wait for a worker, and the one that has waited longest.
local function waiting()
  local count, oldest = call('LLEN', ready), call('LINDEX', ready, -1)
  if oldest == WAKE then
    count, oldest = count - 1, call('LINDEX', ready, -2)
  end
  local suspect = base .. 'suspect'
  return count + call('LLEN', suspect), call('LINDEX', suspect, -1) or oldest
end

local function held_by(consumer)
  local inbox = base .. 'inbox:' .. consumer
  local landed = call('LINDEX', inbox, 0) == WAKE and 0 or call('LLEN', inbox)
  return landed + call('LLEN', base .. 'processing:' .. consumer)
end
