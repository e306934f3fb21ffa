-- Settles the jobs of a consumer that is gone, and removes its lease once it holds none.
-- KEYS: base, ready. ARGV: consumer, version, 1 if its process is known to have ended, then the
-- settlements (lib/settle.lua).
-- Reply: nil if its lease is good; {1, version, now, {}}; or {0, version, now, the processing
-- list} if nothing was done.
-- needs: settle, lease

run_even_when_full()
if ARGV[3] ~= '1' and (tonumber(call('ZSCORE', leases, consumer)) or 0) > now then
  return nil
end
local out_of_sync = resync()
if out_of_sync then
  return out_of_sync
end

call('ZADD', base .. 'departed', now, consumer)
settle(4)
empty_inbox(consumer)
if call('EXISTS', processing) == 0 then
  call('ZREM', leases, consumer)
  call('HDEL', base .. 'workers', consumer)
  if next_due() < now + HORIZON then
    wake() -- that consumer may have been the only one that was waiting for the due time
  end
end
return { 1, version, now, {} }
