-- Keeps the status record of a tracked job, and announces its end to callers of `result()`.
-- needs: base

local function record_of(id)
  return base .. 'job:' .. id
end

-- Returns the id of the job that this one was merged into, or else its own.
local function final_id(id)
  local merged = call('HGET', record_of(id), 'merged')
  return merged and final_id(merged) or id
end

local function record_waiting(id)
  call('HSET', record_of(id), 'status', 'queued')
  call('HDEL', record_of(id), 'outcome')
  call('PERSIST', record_of(id)) -- the record of a dead job that is retried has an expiry
end

-- Keeps the job's record for at least `ttl` milliseconds after its end, because a call that was
-- merged into the job has asked for that.
local function extend_tracking(id, ttl)
  call('HSET', record_of(id), 'ttl', digits(math.max(ttl, call('HGET', record_of(id), 'ttl') or 0)))
end

local function record_end(id, status, outcome)
  call('HSET', record_of(id), 'status', status, 'outcome', outcome, 'ended', digits(now))
  if call('HDEL', record_of(id), 'watched') == 1 then
    call('XADD', base .. 'ended', 'MAXLEN', '~', 1000, '*', 'id', id)
    call('PEXPIRE', base .. 'ended', 60000)
  end
end
