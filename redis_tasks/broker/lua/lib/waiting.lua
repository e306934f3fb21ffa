-- Counts the jobs that wait, and those that a consumer holds.
-- needs: ready_lists

-- Returns how many jobs wait for a worker or a permit, a command to read each list's first job,
-- and how many of the jobs are on waitlists.
-- It reads no job, because a large string holds Redis up several times longer if it enters Lua.
local function waiting()
  local lists, count, heads = { ready, base .. 'suspect' }, 0, {}
  for _, priority in ipairs(up_to(priorities, CANCELLED_PRIORITY - 1, 402)) do
    lists[#lists + 1] = list_at(tonumber(priority))
  end
  for _, list in ipairs(lists) do
    local tokens = call('LPOS', list, WAKE, 'RANK', -1, 'MAXLEN', 1) and 1 or 0
    local jobs = call('LLEN', list) - tokens
    count, heads[#heads + 1] = count + jobs, jobs > 0 and { 'LINDEX', list, -1 - tokens } or nil
  end
  local waits_for_other = call('ZCARD', base .. 'scheduled') + call('ZCARD', base .. 'blocked')
  local on_waitlists = call('HLEN', base .. 'parked') - waits_for_other
  return count + on_waitlists, heads, on_waitlists
end

local function held_by(consumer)
  local inbox = base .. 'inbox:' .. consumer
  local landed = call('LLEN', inbox) - #call('LPOS', inbox, WAKE, 'COUNT', 0)
  return landed + call('LLEN', base .. 'processing:' .. consumer)
end
