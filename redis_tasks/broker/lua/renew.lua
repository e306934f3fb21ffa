-- Renews the leases of one worker's processes, and does the queue's upkeep.
-- KEYS: base, ready. ARGV: lease, how long dead jobs stay (0: for ever), then
-- (consumer, description) for each process.
-- Reply: {consumers whose lease has run out, number of suspect jobs, 1 if `outgoing` has
-- messages}.
-- needs: cancel, dead, lease, waiting

local lease, dead_ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local departed = base .. 'departed'

-- Frees the places of jobs that were deleted with their list, at a few of the gates that have a line.
local function free_lost_permits()
  if call('EXISTS', waitlist_policies) == 0 or not call('SET', base .. 'gates:checked', 1, 'EX', 5, 'NX') then
    return
  end
  for _, name in ipairs(call('HRANDFIELD', waitlist_policies, 5)) do
    local held = limiter_key('held', { name = name })
    for _, id in ipairs(call('ZRANGE', held, 0, MAX_BATCH_JOBS)) do
      if not is_gone(id) then
        break
      end
      call('ZREM', held, id)
    end
    open_limiter(name)
  end
end

run_even_when_full()
forgive_outage(lease)
for i = 3, #ARGV, 2 do
  renew(ARGV[i], lease)
  call('HSET', base .. 'workers', ARGV[i], ARGV[i + 1])
end

-- A wait can land a job after its reply was lost, or while its process can't run.
for i = 3, #ARGV, 2 do
  empty_inbox(ARGV[i])
end
for _, consumer in ipairs(call('ZREVRANGE', departed, 0, 99)) do
  empty_inbox(consumer)
end
for _, consumer in ipairs(up_to(departed, now - 3600 * SECOND, 100)) do
  empty_inbox(consumer)
  if not call('ZSCORE', leases, consumer) then
    call('HDEL', base .. 'versions', consumer)
  end
  call('ZREM', departed, consumer)
end

-- A mark whose job had already ended is dropped once no list could still hold that job. A worker
-- may hold it too, even a dead one, so while any holds a job the mark stays for a week.
local stale = now - 3600 * SECOND
if (earliest(cancelled) or now) <= stale and call('EXISTS', ready, priorities, base .. 'suspect') == 0 then
  for _, consumer in ipairs(call('ZRANGE', leases, 0, -1)) do
    stale = held_by(consumer) > 0 and now - 7 * 86400 * SECOND or stale
  end
  call('ZREMRANGEBYSCORE', cancelled, '-inf', stale)
end

-- The send of their workflow failed halfway, so these steps may wait for some that don't exist.
for _, id in ipairs(up_to(unconfirmed, now - 86400 * SECOND, 100)) do
  if call('ZSCORE', blocked, id) then
    cancel(id)
  end
  call('ZREM', unconfirmed, id)
end

free_lost_permits()
if call('EXISTS', uniques) == 0 then
  call('UNLINK', unique_due) -- a worker that knows only format 1 frees a key and leaves this
end

local paused = call('EXISTS', base .. 'paused') == 1
if promote() < now + HORIZON or (not paused and call('EXISTS', priorities) == 1) then
  wake()
end

local lapsed = call('ZCOUNT', base .. 'once', '-inf', now)
if lapsed > 0 then
  call('ZREMRANGEBYRANK', base .. 'once', 0, math.min(lapsed, 10000) - 1)
end
if dead_ttl > 0 then
  for _, id in ipairs(up_to(dead, now - dead_ttl, MAX_BATCH_JOBS)) do
    discard(id)
  end
end
local suspects = paused and 0 or call('LLEN', base .. 'suspect')
return { up_to(leases, now, 100), suspects, call('EXISTS', outgoing, outgoing_shared) }
