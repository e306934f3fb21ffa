-- Counts the permits of rate and concurrency limits. See Limiter in protocol/message.py.
-- A limited job needs a permit from its limiter, and one from each of that limiter's parts, to
-- enter a ready list. It keeps them until it is settled.
-- needs: base

local ADMITTED, STARTED = 0, 1 -- the scores of the permits in the sorted set 'held'

local function limiter_key(part, limiter)
  return base .. 'gate:' .. part .. ':' .. limiter.name
end

-- Returns those of a limiter and its parts that have permits.
local function with_parts(limiter)
  local all = { unpack(limiter.parts or {}) }
  all[#all + 1] = (limiter.most or limiter.rate) and limiter or nil
  return all
end

-- Returns how many permits are free. If the rate is used up, also returns when it allows another.
local function free_permits(limiter)
  local held = limiter_key('held', limiter)
  local room = limiter.most and limiter.most - call('ZCARD', held) or math.huge
  if not limiter.rate or room <= 0 then
    return room
  end
  local starts = limiter_key('starts', limiter)
  call('ZREMRANGEBYSCORE', starts, '-inf', now)
  -- An admitted job counts against the rate until it has started, since it may start at any time.
  local left = limiter.rate - call('ZCARD', starts) - call('ZCOUNT', held, ADMITTED, ADMITTED)
  return math.min(room, left), left <= 0 and earliest(starts) or nil
end

local function take_permits(route)
  for _, limiter in ipairs(with_parts(route.gate)) do
    call('ZADD', limiter_key('held', limiter), ADMITTED, route.id)
  end
end

-- Counts a job's start against each rate. The window begins now, which is after the real start.
local function count_start(id, gate)
  for _, limiter in ipairs(with_parts(gate)) do
    if limiter.rate and call('ZADD', limiter_key('held', limiter), 'XX', 'CH', STARTED, id) == 1 then
      local starts = limiter_key('starts', limiter)
      call('ZADD', starts, now + limiter.window * 1000, clock[1] .. clock[2] .. id)
      call('PEXPIRE', starts, digits(limiter.window + 1000))
    end
  end
end

local function release_permit(permit)
  if permit.started then
    count_start(permit.id, permit.limiter)
  end
  for _, limiter in ipairs(with_parts(permit.limiter)) do
    if not (limiter.ordered and permit.keeps_place) then
      call('ZREM', limiter_key('held', limiter), permit.id)
    end
  end
end
