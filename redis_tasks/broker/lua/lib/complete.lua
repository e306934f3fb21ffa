-- Records the end of a job, and sends its follow-ups. See Completion in protocol/commands.py.
-- needs: accept

-- Ends the job's record, if the job is tracked or a tracked call was merged into it.
local function end_tracking(completion)
  local record, ttl = record_of(completion.id), completion.ttl or 0
  if completion.unique then
    local merged_ttl, later = unpack(call('HMGET', record, 'ttl', 'later'))
    ttl = math.max(ttl, merged_ttl or 0)
    if completion.superseded and later and call('EXISTS', record_of(later)) == 1 then
      call('HSET', record, 'merged', later)
    end
  end
  if ttl > 0 then
    record_end(completion.id, completion.status, completion.outcome)
    call('PEXPIRE', record, digits(ttl))
  end
end

local function complete(completion, is_dead)
  local id = completion.id
  for _, follow_up in ipairs(completion.here or {}) do
    accept(follow_up.route, follow_up.body)
  end
  for _, follow_up in ipairs(completion.elsewhere or {}) do
    call('RPUSH', outgoing, follow_up)
  end
  for _, follow_up in ipairs(completion.shared or {}) do
    call('RPUSH', outgoing_shared, follow_up)
  end
  if completion.status then
    end_tracking(completion)
  end
  if completion.last_run then
    call('SET', base .. 'ran:' .. completion.last_run[1], completion.last_run[2], 'EX', '34560000')
  end
  free_unique(id, completion.unique)
  call('ZREM', cancelled, id)
  if not is_dead then -- a dead job keeps its state, since it may be retried
    drop_state(id)
    if completion.detached then
      drop_arguments(id)
    end
    if completion.unique then
      end_call(id, completion.unique)
    end
  end
end
