-- Cancels a job.
-- KEYS: base, ready. ARGV: its id. Reply: 0 if it is known to have ended, else 1.
-- needs: cancel

run_even_when_full()
return cancel(final_id(ARGV[1])) and 1 or 0
