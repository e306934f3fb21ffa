-- Takes jobs out of a processing list. ARGV 1-2: the consumer, and the version of its list that
-- the caller knows. The settlement comes last in ARGV:
--   how many jobs are done at the head, how many at the tail, how many in between,
--   the positions of those, and then (position, Step as JSON, new body or '') for each other job.
-- Positions count from the first job that is left after the head.
-- needs: complete, dead

local consumer = ARGV[1]
local processing, versions = base .. 'processing:' .. consumer, base .. 'versions'
local version = tonumber(call('HGET', versions, consumer)) or 0
local HOLE = WAKE

-- The reply for a caller that is out of step, or nil. It shows the list as it is.
local function correction()
  if version ~= tonumber(ARGV[2]) then
    call('LREM', processing, 0, HOLE) -- left by a script that failed halfway
    return { 0, version, now, call('LRANGE', processing, 0, -1) }
  end
end

local function apply(step, body)
  if step.leave then
    leave_gate(step.leave)
  end
  if step.place then
    place(step.place, body)
  elseif step.bury then
    bury(step.bury, body)
  end
  if step.ending then
    finish(step.ending, step.bury)
  end
  if step.leave then
    open_gate(step.leave.gate.name)
  end
end

local function settle(at)
  version = math.max(now, version + 1) -- from the clock, so that a failover can't reuse one
  call('HSET', versions, consumer, version)

  local head, tail, holes = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  if head + tail > 0 then
    call('LTRIM', processing, head, -1 - tail)
  end
  for i = at + 3, at + 2 + holes do
    call('LSET', processing, ARGV[i], HOLE)
  end
  if #ARGV >= at + 3 + holes then
    empty_inbox(consumer) -- first, so that the jobs that go back stay ahead of it
  end
  for i = at + 3 + holes, #ARGV, 3 do
    local body = ARGV[i + 2]
    local step = cjson.decode(ARGV[i + 1])
    if body == '' and (step.place or step.bury) then
      body = call('LINDEX', processing, ARGV[i])
    end
    apply(step, body)
    call('LSET', processing, ARGV[i], HOLE)
  end
  if #ARGV > at + 2 then
    call('LREM', processing, 0, HOLE)
  end
end
