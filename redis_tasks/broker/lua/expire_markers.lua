-- Shortens the markers of jobs sent with `once`, now that their source has forgotten them.
-- They stay long enough to stop a second sender that had already read that source.
-- KEYS: base, ready. ARGV: job ids. Reply: nil.
-- needs: base

run_even_when_full()
for _, id in ipairs(ARGV) do
  call('ZADD', base .. 'once', 'XX', now + 3600 * SECOND, id)
end
