-- Cancels a job in any state.
-- needs: place

local blocked, unconfirmed = base .. 'blocked', base .. 'unconfirmed'

-- Adds a job's id to `cancelled`. The worker that claims or holds the job then ends it.
-- Returns false if the job is known to have ended.
local function cancel(id)
  local status = call('HGET', record_of(id), 'status')
  if (status and status ~= 'queued' and status ~= 'running') or call('ZSCORE', base .. 'dead', id) then
    return false
  end
  -- Scores must rise, because each worker reads on from the last score that it saw.
  local latest = tonumber(call('ZRANGE', cancelled, -1, -1, 'WITHSCORES')[2]) or 0
  call('ZADD', cancelled, math.max(now, latest + 1), id)
  if status == 'queued' then
    record_end(id, 'cancelled', '')
  end
  unpark(id, function(route, body)
    enqueue_cancelled(route, body)
    call('ZREM', scheduled, id)
    call('ZREM', blocked, id)
    call('ZREM', unconfirmed, id)
    if route.gate and call('ZREM', waitlist_key(route.gate.name), id) == 1 then
      open_limiter(route.gate)
    end
  end)
  return true
end
