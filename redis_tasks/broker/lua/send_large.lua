-- Follows a bare LPUSH in one MULTI, and takes it back if it was a resend. Large jobs go this way,
-- since Redis hashes every byte that enters Lua.
-- KEYS: base, ready. ARGV: producer, sequence number, how many jobs.
-- Reply: 1 if the queue is known to be listed, else 0.
-- needs: dedupe

redis.call('LLEN', KEYS[2]) -- fails if the LPUSH did
local repeated, listed = record_send()
if repeated then
  redis.call('LTRIM', KEYS[2], ARGV[3], -1)
end
return listed
