-- Checks whether a job still exists, since an operator may have deleted the list that held it.
-- needs: ready_lists, lease

local MAX_SEARCHED, MAX_SEARCHED_BYTES = 100, 256 * 1024 -- in each list

-- A script call reads each list only once, so it must remember the jobs that it adds after that.
local just_added = {}
local all_lists, fronts, due_beyond_front = nil, {}, {}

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

-- Returns when a job became due. That is 0 if the job doesn't say, and infinity if there is no job.
local function due_time(body)
  return body and 1000 * (string.match(body, '"v":%d+,"at":(%d+)') or 0) or math.huge
end

-- Returns the jobs at the front of a list as one text, and when the next job became due.
local function read_front(list)
  local bodies, bytes, body = {}, 0, call('LINDEX', list, -1)
  while body and #bodies < MAX_SEARCHED and bytes < MAX_SEARCHED_BYTES do
    bodies[#bodies + 1], bytes = body, bytes + #body
    body = call('LINDEX', list, -#bodies - 1)
  end
  return { text = table.concat(bodies), rest_due = due_time(body) }
end

-- Returns whether the job may be in the list. Only the front of a long list is searched, since the
-- job can't be further back if the jobs there became due after it did.
local function may_hold(list, id, due)
  due_beyond_front[list] = due_beyond_front[list] or due_time(call('LINDEX', list, -MAX_SEARCHED - 1))
  if due_beyond_front[list] <= due then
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
