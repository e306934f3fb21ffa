-- Cancels the jobs among these that are parked.
-- KEYS: base, ready. ARGV: their ids. Reply: how many there were.
-- needs: cancel

run_even_when_full()
local count = 0
for _, id in ipairs(ARGV) do
  -- A cancellation may let a later job off its waitlist, into a ready list. Those are purged next.
  if call('HEXISTS', parked, id) == 1 and cancel(id) then
    count = count + 1
  end
end
return count
