-- Runs after a plain LPUSH in the same MULTI, and undoes the push if it was a resend. Large jobs
-- are sent this way because Redis hashes every byte that enters Lua.
-- KEYS: base, ready, and at times the list of queues.
-- ARGV: producer, sequence number, how many jobs.
-- Reply: 1 if the queue is known to be listed, else 0.
-- needs: dedupe

redis.call('LLEN', KEYS[2]) -- this fails if the LPUSH has failed
local repeated, listed = record_send()
if repeated then
  redis.call('LTRIM', KEYS[2], ARGV[3], -1)
end
return listed
