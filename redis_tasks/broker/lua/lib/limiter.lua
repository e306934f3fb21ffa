-- Rate and concurrency limits, as a policy for a waitlist. See Limiter in protocol/message.py.
-- A limited job needs a permit to enter a ready list, and keeps it until the job is settled.
-- needs: waitlist

local ADMITTED, STARTED = 0, 1 -- the scores of the permits in the sorted set 'held'

local function limiter_key(part, limiter)
  return base .. 'gate:' .. part .. ':' .. limiter.name
end

-- Returns how many permits are free. If the rate is used up, also returns when it allows another.
local function free_permits(limiter)
  local held = limiter_key('held', limiter)
  local room = limiter.most and limiter.most - call('ZCARD', held) or math.huge
  if not limiter.rate or room <= 0 then
    return room
  end
  local starts = limiter_key('starts', limiter)
  call('ZREMRANGEBYSCORE', starts, '-inf', now)
  -- An admitted job counts against the rate until it has started, since it may start at any time.
  local left = limiter.rate - call('ZCARD', starts) - call('ZCOUNT', held, ADMITTED, ADMITTED)
  return math.min(room, left), left <= 0 and earliest(starts) or nil
end

local function admit(route, body)
  call('ZADD', limiter_key('held', route.gate), ADMITTED, route.id)
  enqueue(route, body)
end

-- Moves the limiter's earlier jobs ahead too, if they are at the front of this priority's list.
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

-- Admits a job that has waited. If the queue has a backlog, the job goes half a priority ahead of
-- it, so that its permit isn't idle. The limiter's jobs stay in order.
local function admit_from_waitlist(route, body)
  local priority = route.priority or 0
  local held, list = limiter_key('held', route.gate), list_at(priority)
  local backlog = call('LLEN', list) - call('ZCARD', held) -- one entry may be a wake-up token
  if backlog > 1 or call('EXISTS', list_at(priority + AHEAD)) == 1 then
    route.ahead = true
    bring_along(held, list, priority)
  end
  admit(route, body)
end

-- Gives the limiter's free permits to the jobs on its waitlist.
local function open_limiter(name)
  serve_waitlist(name, free_permits, admit_from_waitlist)
end

-- Admits a job, or puts it on the waitlist. Returns whether the job is parked.
local function enter_limiter(route, body)
  local limiter = route.gate
  if not has_waiting_jobs(limiter.name) and free_permits(limiter) > 0 then
    admit(route, body)
    return false
  end
  join_waitlist(limiter.name, limiter, route, body)
  open_limiter(limiter.name)
  return call('HEXISTS', parked, route.id) == 1
end

-- Counts a job's start against the rate. The window begins now, which is after the real start.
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
