-- Settles the jobs of a consumer that is gone, and removes its lease once it holds none.
-- KEYS: base, ready. ARGV: consumer, version, 1 if its process is known to have ended, how it ended
-- as JSON ('' if that isn't worth listing), then the settlements (lib/settle.lua).
-- Reply: nil if its lease is good; {1, version, now, {}}; or {0, version, now, the processing
-- list} if nothing was done.
-- needs: settle, lease

-- Lists the process for an hour, with what became of its jobs.
local function list_as_gone(ending)
  local gone, description = base .. 'workers:gone', call('HGET', base .. 'workers', consumer)
  if description then
    local left = cjson.encode(call('HGETALL', left_by))
    call('ZADD', gone, now, string.format('[%s,%s,%s]', description, ending, left))
    call('ZREMRANGEBYRANK', gone, 0, -201)
    call('EXPIRE', gone, 3600)
  end
end

run_even_when_full()
if ARGV[3] ~= '1' and (tonumber(call('ZSCORE', leases, consumer)) or 0) > now then
  return nil
end
local out_of_sync = resync()
if out_of_sync then
  return out_of_sync
end

call('ZADD', base .. 'departed', now, consumer)
call('SET', base .. 'swept', 1, 'EX', 10) -- its last wait may yet land a job, so the queue isn't quiet
settle(5)
empty_inbox(consumer)
if call('EXISTS', processing) == 0 then
  if ARGV[4] ~= '' then
    list_as_gone(ARGV[4])
  end
  call('DEL', left_by)
  call('ZREM', leases, consumer)
  call('HDEL', base .. 'workers', consumer)
  if call('EXISTS', leases) == 0 and starts_with_wake(ready) then
    call('RPOP', ready) -- nobody is left to wake
  elseif next_due() < now + HORIZON then
    wake() -- that consumer may have been the only one that was waiting for the due time
  end
end
return { 1, version, now, {} }
