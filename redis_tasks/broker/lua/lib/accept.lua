-- Takes in a new job, or a message for one, from a sender or from a job that has ended.
-- needs: place, cancel

local once = base .. 'once'
local ONCE_FOR = 30 * 86400 * SECOND -- unless release.lua shortens it

-- A step of a workflow waits for `after` inputs. `blocked` counts those that are missing.
local function block(route, body)
  if call('ZSCORE', cancelled, route.id) then
    return doom(route, body)
  end
  call('ZADD', blocked, route.after, route.id)
  if route.early then
    call('ZADD', unconfirmed, now, route.id)
  end
  if route.track then
    record_waiting(route.id)
  end
  route.after, route.due = nil, route.due and string.format('%.0f', route.due) -- cjson would round
  park(route, body)
end

local function feed(id, index, result)
  if not call('ZSCORE', blocked, id) or call('HSETNX', base .. 'inputs:' .. id, index, result) == 0 then
    return
  end
  if tonumber(call('ZINCRBY', blocked, -1, id)) <= 0 then
    unpark(id, function(route, body)
      route.due = tonumber(route.due)
      return place(route, with_time(body, 'at', math.max(route.due or 0, now + (route.delay or 0))))
    end)
    call('ZREM', blocked, id)
  end
end

-- Returns the id of the waiting job that takes this one's place, if there is one.
local function merge(route, body)
  local other = call('HGET', uniques, route.unique)
  if not other or call('ZSCORE', cancelled, other) or (route.replace and not call('ZSCORE', scheduled, other)) then
    call('HDEL', uniques, route.unique)
    return nil
  end
  local mine = route.id
  if route.replace then
    local first, last = string.find(body, '"id":"' .. mine .. '"', 1, true)
    route.id = other
    if not route.track then -- the call that it replaces may have been, and nothing would end that
      call('DEL', record_of(other))
    end
    place(route, string.sub(body, 1, first + 5) .. other .. string.sub(body, last))
  end
  if route.track and (route.once or route.held) then -- its sender has already handed out the id
    call('HSET', record_of(mine), 'merged', other)
    call('PEXPIRE', record_of(mine), 7 * 86400000)
  end
  return other
end

-- Returns the id of the job that this one was merged into, or nil.
local function accept(route, body)
  local id, merged = route.id, nil
  if route.once and call('ZSCORE', once, id) then
    return nil
  elseif route.input then
    feed(id, route.input, body)
  elseif route.cancel then
    if call('ZSCORE', blocked, id) then -- or an earlier message has, and a new mark would linger
      cancel(id)
    end
  elseif route.confirm then
    call('ZREM', unconfirmed, id)
  elseif route.after then
    block(route, body)
  else
    merged = route.unique and merge(route, body)
    if not merged then
      place(route, body)
    end
  end
  if route.once then
    call('ZADD', once, now + ONCE_FOR, id)
  end
  return merged
end
