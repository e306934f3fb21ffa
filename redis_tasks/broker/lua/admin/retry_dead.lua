-- Sends dead jobs again.
-- KEYS: base, ready. ARGV: (id, Route as JSON, job) for each. Reply: how many were still dead.
-- needs: place, dead

run_even_when_full()
local retried = 0
for i = 1, #ARGV, 3 do
  if call('ZSCORE', dead, ARGV[i]) then
    place(cjson.decode(ARGV[i + 1]), ARGV[i + 2])
    remove_dead(ARGV[i])
    retried = retried + 1
  end
end
return retried
