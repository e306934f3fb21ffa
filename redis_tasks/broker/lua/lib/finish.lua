-- What the end of a job sets off (see End in messages.py).
-- needs: accept

local function free_unique(id, key)
  if key and call('HGET', uniques, key) == id then
    call('HDEL', uniques, key)
  end
end

local function finish(ending, is_dead)
  local id = ending.id
  for _, message in ipairs(ending.here or {}) do
    accept(message.route, message.body)
  end
  for _, message in ipairs(ending.elsewhere or {}) do
    call('RPUSH', base .. 'outgoing', message)
  end
  if ending.ttl then
    record_end(id, ending.status, ending.outcome)
    call('PEXPIRE', record_of(id), ending.ttl)
  end
  free_unique(id, ending.unique)
  call('ZREM', cancelled, id)
  if not is_dead then -- a retry resumes from these
    call('UNLINK', base .. 'state:' .. id, base .. 'inputs:' .. id)
  end
end
