-- Saves a running job's cursor, step or progress, if this consumer still holds the job.
-- KEYS: base, ready. ARGV: consumer, the job's bytes, the hash's name, field, value.
-- Reply: 1, or 0 if the job is no longer this consumer's.
-- needs: base

run_even_when_full()
if not call('LPOS', base .. 'processing:' .. ARGV[1], ARGV[2]) then
  return 0
end
call('HSET', base .. ARGV[3], ARGV[4], ARGV[5])
return 1
