-- Rate and concurrency limits. A limited job reaches a worker only through its gate, and holds a
-- place there until it leaves that worker, whichever way. See Gate in messages.py.
-- needs: ready_lists, deferred

local limiters_due, limits_by_name = base .. 'gates:due', base .. 'gates:limits'
local ADMITTED, STARTED = 0, 1
local admissions, admitted_bytes = 0, 0 -- by this script

local function limiter_key(part, limiter)
  return base .. 'gate:' .. part .. ':' .. limiter.name
end

-- How many more may be admitted now; and, if the rate is what stops them, when that changes.
local function room_at(limiter)
  local held = limiter_key('held', limiter)
  local room = limiter.most and limiter.most - call('ZCARD', held) or math.huge
  if not limiter.rate or room <= 0 then
    return room
  end
  local starts = limiter_key('starts', limiter)
  call('ZREMRANGEBYSCORE', starts, '-inf', now)
  -- One that is admitted may start at any moment, so it counts until it has.
  local left = limiter.rate - call('ZCARD', starts) - call('ZCOUNT', held, ADMITTED, ADMITTED)
  return math.min(room, left), left <= 0 and earliest(starts) or nil
end

local function admit(route, body)
  call('ZADD', limiter_key('held', route.gate), ADMITTED, route.id)
  enqueue(route, body)
end

-- Moves the gate's earlier jobs ahead too, if they are at the front of this priority's list.
local function bring_along(held, list, priority)
  while call('EXISTS', held) == 1 do
    local body = call('LINDEX', list, -1)
    local id = body and string.match(body, '"id":"([^"]+)","v":')
    if not (id and call('ZSCORE', held, id)) then
      return
    end
    enqueue({ priority = priority, ahead = true }, body)
    call('RPOP', list)
  end
end

-- A job that has waited in the gate's line doesn't wait behind a backlog too, which would keep its
-- place at the gate idle. It goes half a priority ahead, where the gate's jobs stay in order.
local function admit_from_waitlist(route, body)
  local priority = route.priority or 0
  local held, list = limiter_key('held', route.gate), list_at(priority)
  local backlog = call('LLEN', list) - call('ZCARD', held)
  if backlog > 1 or call('EXISTS', list_at(priority + AHEAD)) == 1 then -- one may be a wake-up
    route.ahead = true
    bring_along(held, list, priority)
  end
  admit(route, body)
end

local function open_limiter(name)
  local limits = call('HGET', limits_by_name, name)
  if not limits then
    return -- nobody waits
  end
  local limiter = cjson.decode(limits)
  local line = limiter_key('line', limiter)
  local wanted = math.min(room_at(limiter), MAX_BATCH_JOBS - admissions)
  for _, id in ipairs(wanted > 0 and call('ZRANGE', line, 0, wanted - 1) or {}) do
    if admitted_bytes < MAX_BATCH_BYTES then
      admissions, admitted_bytes = admissions + 1, admitted_bytes + take_deferred(id, admit_from_waitlist)
      call('ZREM', line, id)
    end
  end

  local room, reopens = room_at(limiter)
  local due = room > 0 and now or reopens
  if call('EXISTS', line) == 0 then
    call('HDEL', limits_by_name, name)
    due = nil
  end
  if not due then
    call('ZREM', limiters_due, name)
  elseif call('ZADD', limiters_due, 'CH', due, name) == 1 and due < now + HORIZON then
    wake()
  end
end

-- Returns whether the job is parked.
local function enter_limiter(route, body)
  local limiter = route.gate
  if call('HEXISTS', limits_by_name, limiter.name) == 0 and room_at(limiter) > 0 then
    admit(route, body)
    return false
  end
  local turn = call('INCR', base .. 'gates:turn')
  store_deferred(route, body)
  local rank = (route.front and -turn or turn) - (route.priority or 0) * 2 ^ 45
  call('ZADD', limiter_key('line', limiter), rank, route.id)
  call('HSET', limits_by_name, limiter.name, cjson.encode(limiter)) -- the latest sender's limits apply
  open_limiter(limiter.name)
  return call('HEXISTS', parked, route.id) == 1
end

-- The window is counted from now, which is never before the job really started.
local function count_start(id, limiter)
  if limiter.rate and call('ZADD', limiter_key('held', limiter), 'XX', 'CH', STARTED, id) == 1 then
    local starts = limiter_key('starts', limiter)
    call('ZADD', starts, now + limiter.window * 1000, clock[1] .. clock[2] .. id)
    call('PEXPIRE', starts, digits(limiter.window + 1000))
  end
end

local function release_permit(permit)
  if permit.started then
    count_start(permit.id, permit.limiter)
  end
  call('ZREM', limiter_key('held', permit.limiter), permit.id)
end
