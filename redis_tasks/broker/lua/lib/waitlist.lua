-- A waitlist is a named line of parked jobs, ordered by priority and then by arrival. Its policy
-- is a table that is stored beside it while any job waits. The code that owns the policy, such as
-- limiter.lua, decides how many jobs may leave.
-- needs: ready_lists, parked

local waitlist_policies = base .. 'gates:limits' -- by name; it lists the waitlists that have jobs
local waitlists_due = base .. 'gates:due' -- when each waitlist must be served again
local released_jobs, released_bytes = 0, 0 -- the totals for this script call

local function waitlist_key(name)
  return base .. 'gate:line:' .. name
end

local function has_waiting_jobs(name)
  return call('HEXISTS', waitlist_policies, name) == 1
end

-- Adds a job. The policy of the latest job applies to the whole waitlist.
local function join_waitlist(name, policy, route, body)
  local sequence = call('INCR', base .. 'gates:turn')
  park(route, body)
  local rank = (route.front and -sequence or sequence) - (route.priority or 0) * 2 ^ 45
  call('ZADD', waitlist_key(name), rank, route.id)
  call('HSET', waitlist_policies, name, cjson.encode(policy))
end

-- Passes as many jobs as the policy allows to `release(route, body)`, and notes when to try again.
-- `room(policy)` returns how many may leave now, and the time at which that changes, if it will.
local function serve_waitlist(name, room, release)
  local encoded = call('HGET', waitlist_policies, name)
  if not encoded then
    return -- no job is waiting
  end
  local policy, waitlist = cjson.decode(encoded), waitlist_key(name)
  local wanted = math.min(room(policy), MAX_BATCH_JOBS - released_jobs)
  for _, id in ipairs(wanted > 0 and call('ZRANGE', waitlist, 0, wanted - 1) or {}) do
    if released_bytes < MAX_BATCH_BYTES then
      released_jobs, released_bytes = released_jobs + 1, released_bytes + unpark(id, release)
      call('ZREM', waitlist, id)
    end
  end

  local left, changes_at = room(policy)
  local due = left > 0 and now or changes_at
  if call('EXISTS', waitlist) == 0 then
    call('HDEL', waitlist_policies, name)
    due = nil
  end
  if not due then
    call('ZREM', waitlists_due, name)
  elseif call('ZADD', waitlists_due, 'CH', due, name) == 1 and due < now + HORIZON then
    wake()
  end
end
