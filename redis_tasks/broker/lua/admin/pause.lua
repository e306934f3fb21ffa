-- Pauses or resumes a queue. Workers poll a paused queue, so resuming needs no wake-up.
-- KEYS: base, ready. ARGV: 1 to pause, 0 to resume. Reply: nil.
-- needs: base

run_even_when_full()
if ARGV[1] == '1' then
  call('SET', base .. 'paused', digits(now))
else
  call('DEL', base .. 'paused')
end
