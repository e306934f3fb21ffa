-- Pushes jobs onto `ready`, unless this is a resend.
-- KEYS: base, ready. ARGV: producer, sequence number, then the jobs.
-- Reply: nil.
-- needs: sequence

-- Taking a resend back is a call cheaper than asking first, and nobody sees the list in between.
redis.call('LPUSH', KEYS[2], unpack(ARGV, 3))
if record_send() then
  redis.call('LTRIM', KEYS[2], #ARGV - 2, -1)
end
