-- Follows a bare LPUSH in one MULTI, and takes it back if it was a resend. Large jobs go this way,
-- since Redis hashes every byte that enters Lua.
-- KEYS: base, ready. ARGV: producer, sequence number, how many jobs.
-- Reply: nil.
-- needs: sequence

redis.call('LLEN', KEYS[2]) -- fails if the LPUSH did
if record_send() then
  redis.call('LTRIM', KEYS[2], ARGV[3], -1)
end
