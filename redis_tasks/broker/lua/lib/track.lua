-- The record of a tracked job, and the news for those who wait on it.
-- needs: base

local function record_of(id)
  return base .. 'job:' .. id
end

local function record_waiting(id)
  call('HSET', record_of(id), 'status', 'queued')
  call('HDEL', record_of(id), 'outcome')
  call('PERSIST', record_of(id)) -- a dead job may be retried
end

local function record_end(id, status, outcome)
  call('HSET', record_of(id), 'status', status, 'outcome', outcome, 'ended', now)
  if call('HDEL', record_of(id), 'watched') == 1 then
    call('XADD', base .. 'ended', 'MAXLEN', '~', 1000, '*', 'id', id)
    call('PEXPIRE', base .. 'ended', 60000)
  end
end
