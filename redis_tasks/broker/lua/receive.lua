-- Reads a job's notification. If the job has waited for it in vain, records that it came too late.
-- KEYS: base, ready. ARGV: the job's id, the notification's name.
-- Reply: the notification; '' if the wait has timed out; nil if the job has yet to wait.
-- needs: waits

local id, name = ARGV[1], ARGV[2]
run_even_when_full()
-- If the job is parked, the caller has lost it, and the real wait still goes on.
if call('HEXISTS', base .. 'state:' .. id, 'wait:' .. name) == 1 and call('HEXISTS', parked, id) == 0 then
  call('HSETNX', notes_of(id), name, '')
end
return call('HGET', notes_of(id), name)
