-- Cancels a job.
-- KEYS: base, ready. ARGV: its id; and if it is known to be in a ready list, that list's name, the
-- job, and -1 or 1 to search from the front or from the back.
-- Reply: 0 if it is known to have ended; 2 if it was waiting, and certainly won't run; else 1.
-- needs: cancel

run_even_when_full()
local id = final_id(ARGV[1])
local was_parked = call('HEXISTS', parked, id) == 1
if not cancel(id) then
  return 0
elseif ARGV[2] and call('LREM', base .. ARGV[2], ARGV[4], ARGV[3]) == 1 then
  enqueue_cancelled(nil, ARGV[3])
  return 2
end
return was_parked and 2 or 1
