-- Shortens the life of the markers of jobs that were sent with `once`, and have now been removed
-- from their outbox or `outgoing` list. An hour is enough to stop a sender that had read them.
-- KEYS: base, ready. ARGV: job ids. Reply: nil.
-- needs: base

run_even_when_full()
for _, id in ipairs(ARGV) do
  call('ZADD', base .. 'once', 'XX', now + 3600 * SECOND, id)
end
