-- Deletes dead jobs.
-- KEYS: base, ready. ARGV: their ids. Reply: how many there were.
-- needs: dead

run_even_when_full()
local deleted = 0
for _, id in ipairs(ARGV) do
  if call('ZSCORE', dead, id) and discard(id) then
    deleted = deleted + 1
  end
end
return deleted
