-- Jobs that wait for something other than a worker are kept by id, with the route to resume.
-- needs: base

local parked, routes = base .. 'parked', base .. 'routes'

local function park(route, body)
  call('HSET', routes, route.id, cjson.encode(route))
  call('HSET', parked, route.id, body)
end

-- Passes a parked job to `onward(route, body)`, which may park it again. Returns its size.
local function unpark(id, onward)
  local body = call('HGET', parked, id)
  if body and not onward(cjson.decode(call('HGET', routes, id)), body) then
    call('HDEL', parked, id)
    call('HDEL', routes, id)
  end
  return body and #body or 0
end
