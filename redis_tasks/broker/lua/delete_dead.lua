-- Deletes dead jobs.
-- KEYS: base, ready. ARGV: their ids. Reply: how many there were.
-- needs: dead

local deleted = 0
for _, id in ipairs(ARGV) do
  deleted = deleted + (exhume(id) and 1 or 0)
end
return deleted
