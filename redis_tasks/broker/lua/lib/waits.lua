-- Suspends a job that sleeps or waits, and wakes it when it is notified.
-- `notes:<id>` has the job's notifications by name, and '' for a wait that has timed out.
-- needs: cancel

local EARLY_NOTES_KEPT_FOR = 30 * 86400 * SECOND

local function notes_of(id)
  return base .. 'notes:' .. id
end

local function suspend(suspension, route, body)
  call('HSET', base .. 'state:' .. route.id, suspension.field, 1)
  call('PERSIST', notes_of(route.id)) -- the job's end removes them with its state
  if route.waits and call('HEXISTS', notes_of(route.id), route.waits) == 1 then
    route.delay = nil -- the notification came while the job was running
  elseif not (route.delay or call('ZSCORE', cancelled, route.id)) then
    if route.track then
      record_waiting(route.id)
    end
    park(route, body)
    return call('ZADD', blocked, 1, route.id)
  end
  place(route, body)
end

local function notify(id, name, body)
  if call('HSETNX', notes_of(id), name, body) == 0 then
    return -- the first notification counts
  end
  local due = tonumber(call('ZSCORE', scheduled, id))
  if call('EXISTS', base .. 'state:' .. id) == 0 then -- the job may have ended, or never exist
    call('PEXPIREAT', notes_of(id), digits((math.max(due or now, now) + EARLY_NOTES_KEPT_FOR) / 1000))
  elseif (due or call('ZSCORE', blocked, id)) and cjson.decode(call('HGET', routes, id)).waits == name then
    unpark(id, function(route, job)
      return enqueue_due(route, with_field(job, 'at', now / 1000))
    end)
    call('ZREM', due and scheduled or blocked, id)
  end
end
