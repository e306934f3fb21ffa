-- Accepts a new job, or a command about one, from a sender or from a job that has ended.
-- Route in protocol/commands.py describes both.
-- needs: place, cancel, inputs, waits

local once = base .. 'once'
local ONCE_FOR = 30 * 86400 * SECOND -- expire_markers.lua usually shortens this

-- Parks a workflow's step until it has `after` inputs. Its score in `blocked` counts those missing.
local function await_inputs(route, body)
  if call('ZSCORE', cancelled, route.id) then
    return enqueue_cancelled(route, body)
  end
  call('ZADD', blocked, route.after, route.id)
  if route.early then
    call('ZADD', unconfirmed, now, route.id)
  end
  if route.track then
    record_waiting(route.id)
  end
  body = with_expiry(route, body)
  route.after, route.expires = nil, nil
  route.due = route.due and digits(route.due) -- cjson would round a number
  park(route, body)
end

-- Gives a step one input, and places the step once it has them all. With `source`, the input is
-- a reference to that job's shared result.
local function deliver_input(id, index, result, source)
  if not call('ZSCORE', blocked, id) or not add_input(id, index, result, source) then
    return
  end
  if source and call('HSETNX', inputs_of(id), 'version', 2) == 1 then
    -- Raise the version, so that a worker that would misread the reference defers the step.
    call('HSET', parked, id, with_field(call('HGET', parked, id), 'v', 2))
  end
  if tonumber(call('ZINCRBY', blocked, -1, id)) <= 0 then
    unpark(id, function(route, body)
      route.due = tonumber(route.due)
      return place(route, with_field(body, 'at', math.max(route.due or 0, now + (route.delay or 0)) / 1000))
    end)
    call('ZREM', blocked, id)
  end
end

-- Returns whether a send that was in doubt has arrived. If it hasn't, it may still be on its way,
-- so this raises its sequence number, which makes it count as a resend. Its producer id is retired.
local function has_arrived(producer, sequence)
  local marker = base .. 'sent:' .. producer
  if tonumber(call('GET', marker)) == sequence then
    return true
  end
  call('SET', marker, digits(sequence + 1), 'EX', 86400)
  return false
end

-- Lets a caller who has this job's own id already get the result of the job that took its place.
local function redirect(route, id, other)
  if (route.track or route.idempotency) and (route.once or route.held) then
    call('HSET', record_of(id), 'merged', other)
    call('PEXPIRE', record_of(id), 7 * 86400000)
  end
  return other
end

-- Merges a job into the one that waits under its unique key, if any, and returns that job's id.
local function merge(route, body)
  local other = call('HGET', uniques, route.unique)
  if not other then
    return nil
  end
  local waits = call('ZSCORE', scheduled, other) or (not route.replace and still_waits(other))
  if not waits or (has_expired(other) and not route.replace) or call('ZSCORE', cancelled, other) then
    free_unique(other, route.unique)
    return nil
  end
  local mine = route.id
  if route.replace then
    local first, last = string.find(body, '"id":"' .. mine .. '"', 1, true)
    route.id = other
    -- The replaced job may have been tracked, and this one isn't. Delete its status record, which
    -- would otherwise stay "queued" for ever.
    if not route.track and call('HEXISTS', record_of(other), 'ttl') == 0 then
      call('DEL', record_of(other))
    end
    place(route, string.sub(body, 1, first + 5) .. other .. string.sub(body, last))
  elseif route.ttl then
    if call('HSETNX', record_of(other), 'status', 'queued') == 1 then
      call('EXPIRE', record_of(other), '31536000') -- a worker that knows only format 1 won't expire it
    end
    extend_tracking(other, route.ttl)
  end
  return redirect(route, mine, other)
end

-- Returns the id of the job that this one was merged into, or nil.
local function accept(route, body)
  local id, merged = route.id, nil
  local later = route.age and later_call(route.unique, now - route.age)
  local idempotency_key = route.idempotency and base .. 'idempotency:' .. route.idempotency[1]
  local first = idempotency_key and call('GET', idempotency_key)
  if route.once and call('ZSCORE', once, id) then
    return nil
  elseif first then
    merged = first ~= id and redirect(route, id, first) or nil
  elseif route.first_try and has_arrived(unpack(route.first_try)) then
    merged = nil -- Redis has the job already, and needs only its marker
  elseif later then
    merged = redirect(route, id, later)
  elseif route.notifies then
    notify(final_id(route.notifies[1]), route.notifies[2], body)
  elseif route.readers then
    for _, reader in ipairs(route.readers) do
      deliver_input(reader[1], reader[2], body, id)
    end
  elseif route.input then
    deliver_input(id, route.input, body)
  elseif route.cancel then
    if call('ZSCORE', blocked, id) then -- otherwise it is cancelled already
      cancel(id)
    end
  elseif route.releases then
    release_permit({ id = id, limiter = route.releases })
    open_limiter(route.releases)
  elseif route.confirm then
    call('ZREM', unconfirmed, id)
  elseif route.after then
    await_inputs(route, body)
  else
    merged = route.unique and merge(route, body)
    if not merged then
      place(route, body)
    end
  end
  if idempotency_key and not first then
    call('SET', idempotency_key, merged or id, 'PX', digits(route.idempotency[2]))
  end
  if route.once then
    call('ZADD', once, now + ONCE_FOR, id)
  end
  return merged
end
