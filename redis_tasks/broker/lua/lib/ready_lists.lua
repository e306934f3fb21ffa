-- The lists that workers claim from: `ready`, one more for each priority in use, and `suspect`,
-- which is the quarantine.
-- needs: base

local priorities = base .. 'priorities'
local CANCELLED_PRIORITY = 1000 -- a worker only has to end these jobs
local AHEAD = 0.5 -- this is added to the priority of a job that has waited for a permit
local AHEAD_SCORE = 500 -- the score of such levels in `priorities`; format 1's workers skip them
local HORIZON = 3 * SECOND -- a renewal looks this far ahead, and renewals come more often than that

-- Wakes one blocked worker, which then makes an exchange.
local function wake()
  if call('EXISTS', ready) == 0 and call('EXISTS', base .. 'leases') == 1 then
    call('LPUSH', ready, WAKE)
  end
end

local function list_at(priority)
  return priority == 0 and ready or ready .. ':' .. priority
end

-- Checks for the token without reading the first entry, which may be a large job.
local function starts_with_wake(list)
  return call('LPOS', list, WAKE, 'RANK', -1, 'MAXLEN', 1)
end

local function put_first(list, body)
  if starts_with_wake(list) then
    call('LSET', list, -1, body)
  else
    call('RPUSH', list, body)
  end
end

-- Makes a job available to workers.
local function enqueue(route, body)
  if route.suspect then
    return call('LPUSH', base .. 'suspect', body)
  end
  local priority = (route.priority or 0) + (route.ahead and AHEAD or 0)
  if priority ~= 0 then
    call('ZADD', priorities, route.ahead and AHEAD_SCORE or priority, priority)
    wake()
  end
  if route.front then
    put_first(list_at(priority), body)
  else
    call('LPUSH', list_at(priority), body)
  end
end

-- Moves the jobs that a blocked wait has put in an inbox back to the front of the queue.
local function empty_inbox(consumer)
  local inbox = base .. 'inbox:' .. consumer
  for _, body in ipairs(call('LRANGE', inbox, 0, -1)) do
    if body ~= WAKE then
      put_first(ready, body)
    end
    call('LPOP', inbox)
  end
end
