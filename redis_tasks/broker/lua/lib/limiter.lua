-- Decides when jobs leave a waitlist, whose policy is their limiter.
-- A waitlist that is held up by something that it shares with others takes turns with them: at one
-- of its limiter's parts, or at FAIR, which is served only as workers claim. Batches that are ready
-- take turns at FAIR too, so that each goes whole to one worker.
-- needs: waitlist, permits

local FAIR = ''
local MAX_TURNS = 500 -- in one script call
local stalled = base .. 'gates:stalled' -- ordered waitlists whose first job is delayed or dead
local turns_taken, turns_joined = 0, 0

local function turns_at(name)
  return base .. 'gate:turns:' .. name
end

-- Puts a waitlist at the back of the turns. With 'NX', one that is there already keeps its place.
local function join_turns(name, waitlist, condition)
  turns_joined = turns_joined + 1
  call('ZADD', turns_at(name), condition, now + turns_joined, waitlist)
end

-- Returns the size of the next batch. If that isn't ready yet, returns 0 and when it will be.
local function room_for_batch(limiter)
  local waitlist = waitlist_key(limiter.name)
  local size = call('ZCARD', waitlist)
  if size == 0 or size >= limiter.batch then
    return math.min(size, limiter.batch)
  end
  local first = cjson.decode(call('HGET', routes, call('ZRANGE', waitlist, 0, 0)[1]))
  local due = (first.joined or 0) + (limiter.linger or 0) * 1000
  return due <= now and size or 0, due
end

-- Returns how many of a limiter's jobs may leave, when that changes, and which limiter decides it.
-- Unless it is the waitlist's turn, a part that others wait for has no room.
local function room_for(limiter, first_id, is_its_turn)
  local room, changes_at = (limiter.batch and room_for_batch or free_permits)(limiter)
  if first_id and call('ZSCORE', limiter_key('held', limiter), first_id) then
    room = 1 -- the job has kept its ordered key
  end
  local tightest = limiter
  for _, part in ipairs(limiter.parts or {}) do
    if room <= 0 then
      break
    end
    local left, part_changes_at = free_permits(part)
    if left > 0 and not is_its_turn and call('EXISTS', turns_at(part.name)) == 1 then
      left, part_changes_at = 0, now
    end
    if left < room then
      room, changes_at, tightest = left, part_changes_at, part
    end
  end
  return room, changes_at, tightest
end

local function admit(route, body)
  take_permits(route)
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

-- Returns whether a job that is in no list is delayed, suspended or dead.
local function is_away(id)
  return call('HEXISTS', parked, id) == 1 or call('ZSCORE', base .. 'dead', id)
end

local function note_whether_stalled(limiter, first_id)
  local holder = first_id and call('ZRANGE', limiter_key('held', limiter), 0, 0)[1]
  call(holder and holder ~= first_id and is_away(holder) and 'SADD' or 'SREM', stalled, limiter.name)
end

-- Releases as many of a waitlist's jobs as may leave, and arranges for the rest to be served.
-- In its turn, a fair waitlist releases up to `share`. Returns the count, and where it now takes turns.
local function serve_waitlist(name, share, release)
  local encoded = call('HGET', waitlist_policies, name)
  if not encoded then
    return 0 -- no job is waiting
  end
  local limiter, first_id = cjson.decode(encoded), nil
  local function look()
    first_id = limiter.ordered and call('ZRANGE', waitlist_key(name), 0, 0)[1]
    if first_id and limiter.parts then -- the jobs of an ordered key may differ in their parts
      limiter = cjson.decode(call('HGET', routes, first_id)).gate
    end
    return room_for(limiter, first_id, share)
  end

  local room, changes_at, tightest = look()
  local on_demand = limiter.fair or limiter.batch -- its jobs leave only as a worker claims them
  local count = math.min(room, share and (limiter.fair and share or room) or (on_demand and 0 or room))
  local released = release_waiting(name, count, release or admit_from_waitlist)
  if released > 0 then
    room, changes_at, tightest = look()
  end
  if limiter.ordered then
    note_whether_stalled(limiter, first_id)
  end
  if close_if_empty(name) then
    call('SREM', stalled, name)
  elseif room > 0 and on_demand then
    join_turns(FAIR, name, 'NX')
    wake()
    return released, FAIR
  elseif room <= 0 and tightest ~= limiter then
    join_turns(tightest.name, name, 'NX')
    set_due(tightest.name, changes_at)
    return released, tightest.name
  else
    set_due(name, room > 0 and now or changes_at)
  end
  return released
end

-- Serves the waitlists that take turns at `name`. At FAIR, `wanted` jobs go to `release`.
local function serve_turns(name, wanted, release)
  local turns, served = turns_at(name), 0
  while served < (wanted or math.huge) do
    local waitlist = call('ZRANGE', turns, 0, 0)[1]
    if not waitlist then
      return
    elseif turns_taken >= MAX_TURNS or not may_release_more() then
      return name ~= FAIR and set_due(name, now)
    end
    local share = wanted and math.max(1, math.floor((wanted - served) / call('ZCARD', turns))) or 1
    local released, waits_at = serve_waitlist(waitlist, share, release)
    turns_taken, served = turns_taken + 1, served + released
    if waits_at ~= name then
      call('ZREM', turns, waitlist)
    elseif released > 0 then
      join_turns(name, waitlist, 'XX')
    else
      return
    end
  end
end

-- Gives the free permits of a limiter, and of its parts, to the jobs that wait for them.
local function open_limiter(limiter)
  for _, part in ipairs(limiter.parts or {}) do
    serve_turns(part.name)
  end
  serve_waitlist(limiter.name)
end

-- Admits a job, or puts it on the waitlist. Returns whether the job is parked.
local function enter_limiter(route, body)
  local limiter = route.gate
  local is_first = not has_waiting_jobs(limiter.name)
  local may_pass = is_first and not (limiter.fair or limiter.batch) and room_for(limiter) > 0
  if may_pass or (limiter.batch and route.suspect) then
    admit(route, body)
    return false
  end
  if limiter.ordered then -- only the job that has the key may go ahead
    route.front = call('ZSCORE', limiter_key('held', limiter), route.id) and true or nil
  end
  if limiter.batch then
    route.joined = route.front and 0 or digits(now) -- a job that was handed back has waited already
  end
  join_waitlist(limiter.name, limiter, route, body)
  if (limiter.fair or limiter.ordered) and not (is_first or route.front) then
    return true -- a job at the back changes nothing
  elseif limiter.batch and not (is_first or route.front or call('ZCARD', waitlist_key(limiter.name)) == limiter.batch) then
    return true -- the job neither begins a batch nor fills one
  end
  serve_waitlist(limiter.name)
  return call('HEXISTS', parked, route.id) == 1
end
