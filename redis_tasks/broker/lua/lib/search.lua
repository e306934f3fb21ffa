-- Looks for a job in the lists, since an operator may have deleted one, and the job with it.
-- needs: line, lease

local MOST_SEARCHED = 100 -- jobs in each list
local searched_bytes = 0 -- by this script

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

-- Only the front of a long list is searched. The job can't be further back if the jobs there
-- became due after it did.
local function may_hold(list, id, due)
  local boundary = call('LINDEX', list, -MOST_SEARCHED - 1)
  if boundary then
    local at = tonumber(string.match(boundary, '"v":%d+,"at":(%d+)'))
    if not (due and at and at * 1000 > due) then
      return true
    end
  end
  for index = -1, -MOST_SEARCHED - 1, -1 do
    local body = call('LINDEX', list, index)
    if not body then
      return false
    end
    searched_bytes = searched_bytes + #body
    if searched_bytes > MOST_BYTES / 8 or string.find(body, '"' .. id .. '"', 1, true) then
      return true
    end
  end
  return false
end

-- Returns true only if no list holds the job. `due` is when it joined its list, if that is known.
local function is_gone(id, due)
  for _, list in ipairs(lists_of_jobs()) do
    if may_hold(list, id, due) then
      return false
    end
  end
  return true
end
