-- Cancels a job.
-- KEYS: base, ready. ARGV: its id. Reply: 0 if it is known to have ended, else 1.
-- needs: cancel

run_even_when_full()
return cancel(call('HGET', record_of(ARGV[1]), 'merged') or ARGV[1]) and 1 or 0
