-- A waitlist is a named line of parked jobs, ordered by priority and then by arrival. Its policy
-- is a table that is stored beside it while any job waits. limiter.lua owns the policy, and
-- decides how many jobs may leave.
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

local function may_release_more()
  return released_jobs < MAX_BATCH_JOBS and released_bytes < MAX_BATCH_BYTES
end

-- Passes up to `count` jobs to `release(route, body)`, and returns how many that was.
local function release_waiting(name, count, release)
  local waitlist, before = waitlist_key(name), released_jobs
  count = math.min(count, MAX_BATCH_JOBS - released_jobs)
  for _, id in ipairs(count > 0 and call('ZRANGE', waitlist, 0, count - 1) or {}) do
    if released_bytes < MAX_BATCH_BYTES then
      released_jobs, released_bytes = released_jobs + 1, released_bytes + unpark(id, release)
      call('ZREM', waitlist, id)
    end
  end
  return released_jobs - before
end

-- Notes when a waitlist, or a limiter that several share, must be served again. Nil means never.
local function set_due(name, due)
  if not due then
    call('ZREM', waitlists_due, name)
  elseif call('ZADD', waitlists_due, 'CH', due, name) == 1 and due < now + HORIZON then
    wake()
  end
end

-- Forgets the waitlist if it has no jobs. Returns whether that is so.
local function close_if_empty(name)
  if call('EXISTS', waitlist_key(name)) == 1 then
    return false
  end
  call('HDEL', waitlist_policies, name)
  set_due(name, nil)
  return true
end
