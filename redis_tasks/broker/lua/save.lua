-- Saves a running job's cursor, step or progress, unless its consumer has been swept since the claim.
-- KEYS: base, ready. ARGV: consumer, when it claimed the job (in milliseconds), the hash's
-- name, field, value.
-- Reply: 1, or 0 if the job is no longer this consumer's.
-- needs: base

run_even_when_full()
local swept = tonumber(call('ZSCORE', base .. 'departed', ARGV[1])) or 0
if swept >= ARGV[2] * 1000 or call('EXISTS', base .. 'processing:' .. ARGV[1]) == 0 then
  return 0
end
call('HSET', base .. ARGV[3], ARGV[4], ARGV[5])
return 1
