-- Pushes jobs onto `ready`, unless this is a resend.
-- KEYS: base, ready, and at times the list of queues.
-- ARGV: producer, sequence number, then the jobs.
-- Reply: 1 if the queue is known to be listed, else 0.
-- needs: dedupe

-- Push first, and undo that for a resend. This saves a call, and nobody sees the list in between.
redis.call('LPUSH', KEYS[2], unpack(ARGV, 3))
local repeated, listed = record_send()
if repeated then
  redis.call('LTRIM', KEYS[2], #ARGV - 2, -1)
end
return listed
