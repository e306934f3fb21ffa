-- Looks for a job in the lists, since an operator may have deleted one, and the job with it.
-- needs: ready_lists, lease

local MAX_SEARCHED, MAX_SEARCHED_BYTES = 100, 256 * 1024 -- in each list

-- A script reads each list once, however many jobs it looks for. So it notes here the ids of the
-- jobs that it adds itself.
local just_added = {}
local all_lists, fronts, hundredths = nil, {}, {}

local function lists_of_jobs()
  local lists = { ready, base .. 'suspect' }
  for _, priority in ipairs(call('ZRANGE', priorities, 0, -1)) do
    lists[#lists + 1] = list_at(tonumber(priority))
  end
  for _, consumer in ipairs(call('ZRANGE', leases, 0, -1)) do
    lists[#lists + 1] = base .. 'inbox:' .. consumer
    lists[#lists + 1] = base .. 'processing:' .. consumer
  end
  for _, consumer in ipairs(call('ZREVRANGE', base .. 'departed', 0, 9)) do
    lists[#lists + 1] = base .. 'inbox:' .. consumer
  end
  return lists
end

-- When a job became due: 0 if it doesn't say, and infinity if there is no job.
local function due_time(body)
  return body and 1000 * (string.match(body, '"v":%d+,"at":(%d+)') or 0) or math.huge
end

-- The jobs at the front of a list as one text, and when the first job behind them became due.
local function read_front(list)
  local bodies, bytes, body = {}, 0, call('LINDEX', list, -1)
  while body and #bodies < MAX_SEARCHED and bytes < MAX_SEARCHED_BYTES do
    bodies[#bodies + 1], bytes = body, bytes + #body
    body = call('LINDEX', list, -#bodies - 1)
  end
  return { text = table.concat(bodies), rest_due = due_time(body) }
end

-- Only the front of a long list is searched. The job can't be further back if the jobs there
-- became due after it did.
local function may_hold(list, id, due)
  hundredths[list] = hundredths[list] or due_time(call('LINDEX', list, -MAX_SEARCHED - 1))
  if hundredths[list] <= due then
    return true
  end
  fronts[list] = fronts[list] or read_front(list)
  return fronts[list].rest_due <= due or string.find(fronts[list].text, '"' .. id .. '"', 1, true)
end

-- Returns true only if no list holds the job. `due` is when it joined its list, if that is known.
local function is_gone(id, due)
  if just_added[id] then
    return false
  end
  all_lists = all_lists or lists_of_jobs()
  for _, list in ipairs(all_lists) do
    if may_hold(list, id, due or 2 ^ 62) then
      return false
    end
  end
  return true
end
