-- Tracks which job holds the key of a `unique` or `debounce` task, and orders debounced calls.
-- needs: limiter, search, track

local uniques, unique_due = base .. 'unique', base .. 'unique:due'
local CALLS_KEPT_FOR = 30 * 86400 * SECOND

-- Gives the key to a job that is due at this time, unless another job has it.
local function take_unique(id, key, due, body)
  call('HSETNX', uniques, key, id)
  if call('HGET', uniques, key) == id then
    call('HSET', unique_due, id, digits(due))
    just_added[id] = true
    local expires = string.find(body, '"expires":', 1, true)
      and (string.match(body, '"expires":(%d+)}$') or string.match(body, '"expires":(%d+),"control":'))
    if expires then
      call('HSET', unique_due, id .. ':expires', expires)
    end
  end
end

local function free_unique(id, key)
  if key and call('HGET', uniques, key) == id then
    call('HDEL', uniques, key)
    call('HDEL', unique_due, id, id .. ':expires')
  end
end

local function has_expired(id)
  return 1000 * (call('HGET', unique_due, id .. ':expires') or math.huge) <= now
end

-- Returns whether a job that isn't scheduled still waits. Someone may have deleted its list.
local function still_waits(id)
  local route = call('HGET', routes, id)
  if not route then
    return not is_gone(id, tonumber(call('HGET', unique_due, id)))
  end
  local limiter = cjson.decode(route).gate
  if limiter and call('ZSCORE', waitlist_key(limiter.name), id) then
    return true
  end
  unpark(id, function() end)
  return false
end

-- `debounce:<key>` orders the key's jobs by the time of their calls. A job's score turns negative
-- when a later one starts, and the job is then never started again.
local function calls_of(key)
  return base .. 'debounce:' .. key
end

local function note_call(id, key, due)
  local calls = calls_of(key)
  local latest = tonumber(call('ZRANGE', calls, -1, -1, 'WITHSCORES')[2]) or 0
  call('ZADD', calls, math.max(now, latest + 1), id)
  call('ZREMRANGEBYSCORE', calls, CALLS_KEPT_FOR - now, 0) -- deleted dead jobs leave old entries
  call('PEXPIRE', calls, digits((due - now + CALLS_KEPT_FOR) / 1000))
end

-- `debounce:<key>:latest` holds the time of the latest call, and its job. It outlasts that job, so
-- that an earlier call that comes late from an outbox can't bring older arguments back.
local function note_latest_call(id, key, called)
  call('SET', calls_of(key) .. ':latest', digits(called) .. ' ' .. id, 'PX', digits(CALLS_KEPT_FOR / 1000))
end

-- Returns the job of a call that was made after this time, if there is one.
local function later_call(key, called)
  local time, id = string.match(call('GET', calls_of(key) .. ':latest') or '', '^(%d+) (.+)$')
  return time and tonumber(time) > called and id
end

-- Returns false if an earlier call was told to start so recently that this one could overtake it.
local function take_turn(id, key)
  local starting = calls_of(key) .. ':starting'
  return call('SET', starting, id, 'PX', 100, 'NX') or call('GET', starting) == id
end

local function is_superseded(id, key)
  return (tonumber(call('ZSCORE', calls_of(key), id)) or 0) < 0
end

local function end_call(id, key)
  if call('ZREM', calls_of(key), id) == 1 and call('GET', calls_of(key) .. ':starting') == id then
    call('DEL', calls_of(key) .. ':starting')
  end
  if call('EXISTS', calls_of(key)) == 0 then
    call('EXPIRE', calls_of(key) .. ':latest', 600) -- a relay comes by every few seconds
  end
end

-- Marks the earlier calls of a debounced job as superseded.
local function start_call(id, key)
  local calls = calls_of(key)
  local called = call('ZSCORE', calls, id)
  for _, earlier in ipairs(called and call('ZRANGEBYSCORE', calls, 0, '(' .. called) or {}) do
    call('ZADD', calls, -now, earlier)
    local ttl = call('HGET', record_of(earlier), 'ttl')
    if ttl then -- the earlier call's sender gets this job's result instead
      call('HSET', record_of(earlier), 'later', id)
      extend_tracking(id, ttl)
    end
  end
end
