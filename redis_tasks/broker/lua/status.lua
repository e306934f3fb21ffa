-- Reads a tracked job's record.
-- KEYS: base, ready. ARGV: its id; 1 to have its end announced in the stream `ended`.
-- Reply: {the id that it was merged into or its own, status, outcome, progress}; nil if unknown.
-- needs: track

local id = final_id(ARGV[1])
local status, outcome, progress = unpack(call('HMGET', record_of(id), 'status', 'outcome', 'progress'))
if not status then
  return nil
end
if ARGV[2] == '1' and not outcome then
  run_even_when_full()
  call('HSET', record_of(id), 'watched', 1)
end
if status == 'queued' and (call('ZSCORE', base .. 'scheduled', id) or call('ZSCORE', base .. 'blocked', id)) then
  status = 'scheduled'
end
return { id, status, outcome, progress }
