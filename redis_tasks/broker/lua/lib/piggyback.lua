-- Handles the small requests that come with an exchange. See Piggyback in protocol/commands.py.
-- needs: complete, stats

-- Returns four lists: the ids in `check` that are cancelled; the jobs in `begin` that a later call
-- has superseded; those that must wait for an earlier call to start; and {id, ttl} for those into
-- which a tracked call was merged.
local function apply_piggyback(piggyback)
  local stopped, superseded, early, tracked = {}, {}, {}, {}
  if piggyback.check then
    for _, id in ipairs(piggyback.check) do
      if call('ZSCORE', cancelled, id) then
        stopped[#stopped + 1], stopped[id] = id, true
      end
    end
  end
  for _, job in ipairs(piggyback.begin or {}) do
    free_unique(job.id, job.unique)
    local debounced = job.debounced and not stopped[job.id]
    if debounced and is_superseded(job.id, job.unique) then
      superseded[#superseded + 1] = job.id
    elseif debounced and piggyback.racing and not take_turn(job.id, job.unique) then
      early[#early + 1] = job.id
    elseif not stopped[job.id] then
      if debounced then
        start_call(job.id, job.unique)
      end
      local ttl = not job.track and tonumber(call('HGET', record_of(job.id), 'ttl'))
      tracked[#tracked + 1] = ttl and { job.id, ttl } or nil
      if job.track or ttl then
        call('HSET', record_of(job.id), 'status', 'running')
      end
    end
  end
  for _, job in ipairs(piggyback.started or {}) do
    count_start(job.id, job.limiter)
    open_limiter(job.limiter)
  end
  for _, delta in ipairs(piggyback.stats or {}) do
    add_stats(delta)
  end
  return { { unpack(stopped) }, superseded, early, tracked }
end
