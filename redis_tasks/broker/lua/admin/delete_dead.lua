-- Deletes dead jobs, and notes that in the history.
-- KEYS: base, ready. ARGV: for each job, its id and its entry in the history (lib/history.lua).
-- Reply: how many there were.
-- needs: dead, history

run_even_when_full()
local deleted, i = 0, 1
while i <= #ARGV do
  if call('ZSCORE', dead, ARGV[i]) and discard(ARGV[i]) then
    deleted = deleted + 1
    add_to_history(i + 1)
  end
  i = i + 3 + ARGV[i + 2]
end
return deleted
