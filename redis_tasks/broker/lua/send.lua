-- Pushes jobs onto `ready`, unless this is a resend.
-- KEYS: base, ready. ARGV: producer, sequence number, seconds to remember it, then the jobs.
-- Reply: nil.
-- needs: sequence

unless_repeated(function()
  redis.call('LPUSH', KEYS[2], unpack(ARGV, 4))
end)
