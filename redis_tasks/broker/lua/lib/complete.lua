-- What the end of a job sets off (see End in messages.py).
-- needs: accept

-- Ends the job's record, if the job is tracked or a tracked call was merged into it.
local function end_tracking(ending)
  local record, ttl = record_of(ending.id), ending.ttl or 0
  if ending.unique then
    local merged_ttl, later = unpack(call('HMGET', record, 'ttl', 'later'))
    ttl = math.max(ttl, merged_ttl or 0)
    if ending.superseded and later and call('EXISTS', record_of(later)) == 1 then
      call('HSET', record, 'merged', later)
    end
  end
  if ttl > 0 then
    record_end(ending.id, ending.status, ending.outcome)
    call('PEXPIRE', record, digits(ttl))
  end
end

local function finish(ending, is_dead)
  local id = ending.id
  for _, message in ipairs(ending.here or {}) do
    accept(message.route, message.body)
  end
  for _, message in ipairs(ending.elsewhere or {}) do
    call('RPUSH', outgoing, message)
  end
  for _, message in ipairs(ending.shared or {}) do
    call('RPUSH', outgoing_shared, message)
  end
  if ending.status then
    end_tracking(ending)
  end
  free_unique(id, ending.unique)
  call('ZREM', cancelled, id)
  if not is_dead then -- a dead job may be retried
    drop_state(id)
    if ending.unique then
      end_call(id, ending.unique)
    end
  end
end
