-- Puts a job where its route says. See Route in protocol/commands.py.
-- needs: ready_lists, parked, limiter, track, unique

local scheduled, cancelled = base .. 'scheduled', base .. 'cancelled'

-- Appends a field to a job. If the job has that field already, readers take the last.
local function with_field(body, field, number)
  return string.sub(body, 1, -2) .. string.format(',"%s":%s}', field, digits(number))
end

-- Writes the route's `expires`, which counts from now, into the job.
local function with_expiry(route, body)
  return route.expires and with_field(body, 'expires', (now + route.expires) / 1000) or body
end

-- Hands a cancelled job to a worker ahead of all others, so that its follow-ups are sent.
local function enqueue_cancelled(_, body)
  enqueue({ priority = CANCELLED_PRIORITY }, body)
end

-- Enqueues a job that is due, through its limiter if it has one. Returns whether it is parked.
local function enqueue_due(route, body)
  if route.gate then
    return enter_limiter(route, body)
  end
  enqueue(route, body)
  return false
end

local placed = 0

-- Enqueues or schedules a job. Returns whether it is parked.
local function place(route, body)
  if route.id and call('ZSCORE', cancelled, route.id) then
    return enqueue_cancelled(route, body)
  end
  if route.track then
    record_waiting(route.id)
  end
  if route.ttl then
    extend_tracking(route.id, route.ttl)
  end
  if route.keep then
    call('HSET', record_of(route.id), 'job', body)
  end
  body = with_expiry(route, body)
  placed = placed + 1 -- this keeps jobs with equal delays in order
  local due = route.due or (route.delay and now + route.delay + placed)
  if route.unique then
    -- Use the later of Redis's clock and the sender's, which wrote the time in the job.
    take_unique(route.id, route.unique, math.max(due or now, now, due_time(body)), body)
  end
  if route.replace then
    note_call(route.id, route.unique, math.max(due or now, now))
  end
  if route.keyed then
    note_latest_call(route.id, route.unique, now - (route.age or 0))
  end
  if not due or due <= now then
    return enqueue_due(route, body)
  end
  local first = earliest(scheduled)
  park({ id = route.id, priority = route.priority, gate = route.gate, waits = route.waits }, body)
  call('ZADD', scheduled, due, route.id)
  if due < now + HORIZON and (not first or due < first) then
    wake()
  end
  return true
end

local function next_due()
  return math.min(earliest(scheduled) or math.huge, earliest(waitlists_due) or math.huge)
end

-- Enqueues the scheduled jobs and serves the waitlists that are due. Returns the next due time.
local function promote()
  local first = next_due()
  if first > now then
    return first
  end
  local bytes, any_unique = 0, call('EXISTS', unique_due) == 1
  for _, id in ipairs(up_to(scheduled, now, MAX_BATCH_JOBS)) do
    if bytes < MAX_BATCH_BYTES then
      bytes = bytes + unpark(id, enqueue_due)
      if any_unique and call('HEXISTS', unique_due, id) == 1 then
        call('HSET', unique_due, id, digits(now)) -- a late job is behind newer ones
      end
      call('ZREM', scheduled, id)
    end
  end
  for _, name in ipairs(up_to(waitlists_due, now, 100)) do
    call('ZREM', waitlists_due, name)
    serve_turns(name) -- the name is that of a part, or else of a waitlist
    serve_waitlist(name)
  end
  return next_due()
end
