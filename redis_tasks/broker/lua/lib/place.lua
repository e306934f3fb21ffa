-- Puts a job where its route says (see Route in messages.py).
-- needs: base

local parked, routes, scheduled = base .. 'parked', base .. 'routes', base .. 'scheduled'
local HORIZON = 3 * SECOND -- longer than the time between renewals, which look ahead this far

-- Makes one blocked worker come for an exchange.
local function wake()
  if call('EXISTS', ready) == 0 and call('EXISTS', base .. 'leases') == 1 then
    call('LPUSH', ready, WAKE)
  end
end

local function put_first(body)
  if call('LINDEX', ready, -1) == WAKE then
    call('LSET', ready, -1, body)
  else
    call('RPUSH', ready, body)
  end
end

-- Makes a job that is due available to workers.
local function enqueue(route, body)
  if route.suspect then
    call('LPUSH', base .. 'suspect', body)
  elseif route.front then
    put_first(body)
  else
    call('LPUSH', ready, body)
  end
end

local placed = 0

local function place(route, body)
  if route.expires then
    local deadline = string.format('%.0f', (now + route.expires) / 1000)
    body = string.sub(body, 1, -2) .. ',"expires":' .. deadline .. '}'
  end
  placed = placed + 1 -- keeps jobs with one delay in order
  local due = route.due or (route.delay and now + route.delay + placed)
  if not due or due <= now then
    return enqueue(route, body)
  end
  local first = earliest(scheduled)
  call('HSET', parked, route.id, body)
  call('ZADD', scheduled, due, route.id)
  if due < now + HORIZON and (not first or due < first) then
    wake()
  end
end

-- Moves the scheduled jobs that are due. Returns when the next one is, or nil.
local function promote()
  local first = earliest(scheduled)
  if not first or first > now then
    return first
  end
  local bytes = 0
  for _, id in ipairs(call('ZRANGEBYSCORE', scheduled, '-inf', now, 'LIMIT', 0, MOST_JOBS)) do
    local body = call('HGET', parked, id)
    if body then
      enqueue({}, body)
      call('HDEL', parked, id)
      bytes = bytes + #body
    end
    call('ZREM', scheduled, id)
    if bytes >= MOST_BYTES then
      break
    end
  end
  return earliest(scheduled)
end

-- Returns what a blocked wait has landed to the front of the queue.
local function empty_inbox(consumer)
  local inbox = base .. 'inbox:' .. consumer
  local landed = call('LRANGE', inbox, 0, -1)
  for _, body in ipairs(landed) do
    if body ~= WAKE then
      put_first(body)
    end
    call('LPOP', inbox)
  end
end
