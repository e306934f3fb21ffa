-- needs: line

-- How many jobs wait for a worker or at a gate, and the first of each list that holds any.
local function waiting()
  local lists, count, heads = { ready, base .. 'suspect' }, 0, {}
  for _, priority in ipairs(up_to(priorities, DOOMED - 1, 201)) do
    lists[#lists + 1] = list_at(tonumber(priority))
  end
  for _, list in ipairs(lists) do
    local head = call('LINDEX', list, -1)
    if head == WAKE then
      count, head = count - 1, call('LINDEX', list, -2)
    end
    count, heads[#heads + 1] = count + call('LLEN', list), head or nil
  end
  local waits_for_other = call('ZCARD', base .. 'scheduled') + call('ZCARD', base .. 'blocked')
  return count + call('HLEN', base .. 'parked') - waits_for_other, heads
end

local function held_by(consumer)
  local inbox = base .. 'inbox:' .. consumer
  local landed = call('LLEN', inbox) - #call('LPOS', inbox, WAKE, 'COUNT', 0)
  return landed + call('LLEN', base .. 'processing:' .. consumer)
end
