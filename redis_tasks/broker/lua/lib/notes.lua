-- What a worker tells Redis about jobs that stay with it (see Notes in messages.py).
-- needs: finish, tally

-- Returns the ids in `check` that have been cancelled.
local function take_notes(notes)
  local stopped = {}
  if notes.check then
    for _, id in ipairs(notes.check) do
      if call('ZSCORE', cancelled, id) then
        stopped[#stopped + 1], stopped[id] = id, true
      end
    end
  end
  for _, job in ipairs(notes.begin or {}) do
    free_unique(job.id, job.unique)
    if job.track and not stopped[job.id] then
      call('HSET', record_of(job.id), 'status', 'running')
    end
  end
  for _, job in ipairs(notes.started or {}) do
    count_start(job.id, job.gate)
    open_gate(job.gate.name)
  end
  for _, tally in ipairs(notes.tallies or {}) do
    add_tally(tally)
  end
  return { unpack(stopped) }
end
