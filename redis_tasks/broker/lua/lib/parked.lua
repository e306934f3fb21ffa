-- A job that waits for a time, a permit or an input is parked: it is kept by id, with its route.
-- needs: base

local parked, routes = base .. 'parked', base .. 'routes'

local function park(route, body)
  call('HSET', routes, route.id, cjson.encode(route))
  call('HSET', parked, route.id, body)
end

-- Passes a parked job to `onward(route, body)`, and removes it unless that returns true because it
-- has parked the job again. Returns the job's size.
local function unpark(id, onward)
  local body = call('HGET', parked, id)
  if body and not onward(cjson.decode(call('HGET', routes, id)), body) then
    call('HDEL', parked, id)
    call('HDEL', routes, id)
  end
  return body and #body or 0
end
