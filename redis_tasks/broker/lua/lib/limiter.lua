-- Rate and concurrency limits. A limited job reaches a worker only through its gate, and holds a
-- place there until it leaves that worker, whichever way. See Gate in messages.py.
-- needs: ready_lists, deferred

local gates_due, gate_limits = base .. 'gates:due', base .. 'gates:limits'
local ADMITTED, STARTED = 0, 1
local admissions, admitted_bytes = 0, 0 -- by this script

local function gate_key(part, gate)
  return base .. 'gate:' .. part .. ':' .. gate.name
end

-- How many more may be admitted now; and, if the rate is what stops them, when that changes.
local function room_at(gate)
  local held = gate_key('held', gate)
  local room = gate.most and gate.most - call('ZCARD', held) or math.huge
  if not gate.rate or room <= 0 then
    return room
  end
  local starts = gate_key('starts', gate)
  call('ZREMRANGEBYSCORE', starts, '-inf', now)
  -- One that is admitted may start at any moment, so it counts until it has.
  local left = gate.rate - call('ZCARD', starts) - call('ZCOUNT', held, ADMITTED, ADMITTED)
  return math.min(room, left), left <= 0 and earliest(starts) or nil
end

local function admit(route, body)
  call('ZADD', gate_key('held', route.gate), ADMITTED, route.id)
  enqueue(route, body)
end

-- Moves the gate's earlier jobs ahead too, if they are at the front of this priority's list.
local function bring_along(held, list, priority)
  while call('EXISTS', held) == 1 do
    local body = call('LINDEX', list, -1)
    local id = body and string.match(body, '"id":"([^"]+)","v":')
    if not (id and call('ZSCORE', held, id)) then
      return
    end
    enqueue({ priority = priority, ahead = true }, body)
    call('RPOP', list)
  end
end

-- A job that has waited in the gate's line doesn't wait behind a backlog too, which would keep its
-- place at the gate idle. It goes half a priority ahead, where the gate's jobs stay in order.
local function admit_from_line(route, body)
  local priority = route.priority or 0
  local held, list = gate_key('held', route.gate), list_at(priority)
  local backlog = call('LLEN', list) - call('ZCARD', held)
  if backlog > 1 or call('EXISTS', list_at(priority + AHEAD)) == 1 then -- one may be a wake-up
    route.ahead = true
    bring_along(held, list, priority)
  end
  admit(route, body)
end

local function open_gate(name)
  local limits = call('HGET', gate_limits, name)
  if not limits then
    return -- nobody waits
  end
  local gate = cjson.decode(limits)
  local line = gate_key('line', gate)
  local wanted = math.min(room_at(gate), MOST_JOBS - admissions)
  for _, id in ipairs(wanted > 0 and call('ZRANGE', line, 0, wanted - 1) or {}) do
    if admitted_bytes < MOST_BYTES then
      admissions, admitted_bytes = admissions + 1, admitted_bytes + unpark(id, admit_from_line)
      call('ZREM', line, id)
    end
  end

  local room, reopens = room_at(gate)
  local due = room > 0 and now or reopens
  if call('EXISTS', line) == 0 then
    call('HDEL', gate_limits, name)
    due = nil
  end
  if not due then
    call('ZREM', gates_due, name)
  elseif call('ZADD', gates_due, 'CH', due, name) == 1 and due < now + HORIZON then
    wake()
  end
end

-- Returns whether the job is parked.
local function enter_gate(route, body)
  local gate = route.gate
  if call('HEXISTS', gate_limits, gate.name) == 0 and room_at(gate) > 0 then
    admit(route, body)
    return false
  end
  local turn = call('INCR', base .. 'gates:turn')
  park(route, body)
  local rank = (route.front and -turn or turn) - (route.priority or 0) * 2 ^ 45
  call('ZADD', gate_key('line', gate), rank, route.id)
  call('HSET', gate_limits, gate.name, cjson.encode(gate)) -- the latest sender's limits apply
  open_gate(gate.name)
  return call('HEXISTS', parked, route.id) == 1
end

-- The window is counted from now, which is never before the job really started.
local function count_start(id, gate)
  if gate.rate and call('ZADD', gate_key('held', gate), 'XX', 'CH', STARTED, id) == 1 then
    local starts = gate_key('starts', gate)
    call('ZADD', starts, now + gate.window * 1000, clock[1] .. clock[2] .. id)
    call('PEXPIRE', starts, digits(gate.window + 1000))
  end
end

local function leave_gate(leave)
  if leave.started then
    count_start(leave.id, leave.gate)
  end
  call('ZREM', gate_key('held', leave.gate), leave.id)
end
