-- Renews the leases of one worker's processes, and does the queue's upkeep.
-- KEYS: base, ready. ARGV: lease, how long dead jobs stay (0: for ever), then
-- (consumer, description) for each process.
-- Reply: {the consumers whose lease has run out, the number of quarantined jobs, a number above 0
-- if follow-ups are waiting to be forwarded}.
-- needs: cancel, dead, lease, waiting

local lease, dead_ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local departed = base .. 'departed'

-- Frees the permits of jobs whose list someone has deleted. It checks a few limiters every 5 s.
local function free_lost_permits()
  if call('EXISTS', waitlist_policies) == 0 or not call('SET', base .. 'gates:checked', 1, 'EX', 5, 'NX') then
    return
  end
  for _, name in ipairs(call('HRANDFIELD', waitlist_policies, 5)) do
    local policy = cjson.decode(call('HGET', waitlist_policies, name) or 'false') or { name = name }
    for _, limiter in ipairs(with_parts(policy)) do
      local held = limiter_key('held', limiter)
      for _, id in ipairs(call('ZRANGE', held, 0, MAX_BATCH_JOBS)) do
        if (limiter.ordered and is_away(id)) or not is_gone(id) then
          break
        end
        call('ZREM', held, id)
      end
    end
    open_limiter(policy)
  end
end

-- Drops the cancellations of jobs that had already ended, once no ready list could hold such a job.
-- While any worker holds a job, even a dead worker, a cancellation stays for a week, and after that
-- for as long as its own job may be held.
local function drop_old_cancellations()
  local stale = now - 3600 * SECOND
  if (earliest(cancelled) or now) > stale or call('EXISTS', ready, priorities, base .. 'suspect') > 0 then
    return
  end
  for _, consumer in ipairs(call('ZRANGE', leases, 0, -1)) do
    if held_by(consumer) > 0 then
      for _, id in ipairs(up_to(cancelled, now - 7 * 86400 * SECOND, 100)) do
        if is_gone(id) then
          call('ZREM', cancelled, id)
        end
      end
      return
    end
  end
  call('ZREMRANGEBYSCORE', cancelled, '-inf', stale)
end

run_even_when_full()
forgive_outage(lease)
for i = 3, #ARGV, 2 do
  renew(ARGV[i], lease)
  call('HSET', base .. 'workers', ARGV[i], ARGV[i + 1])
end

-- Empty the inboxes. A blocked wait may have put a job there that its process never heard about.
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

-- Cancel the steps of workflows whose send failed halfway. They wait for steps that don't exist.
for _, id in ipairs(up_to(unconfirmed, now - 86400 * SECOND, 100)) do
  if call('ZSCORE', blocked, id) then
    cancel(id)
  end
  call('ZREM', unconfirmed, id)
end

free_lost_permits()
drop_old_cancellations()
if call('EXISTS', uniques) == 0 then
  call('UNLINK', unique_due) -- a worker that knows only format 1 leaves entries here
end

local paused = call('EXISTS', base .. 'paused') == 1
if promote() < now + HORIZON or (not paused and call('EXISTS', priorities, turns_at(FAIR)) > 0) then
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
local quarantined = paused and 0 or call('LLEN', base .. 'suspect')
return { up_to(leases, now, 100), quarantined, call('EXISTS', outgoing, outgoing_shared) }
