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
local function resync()
  if version ~= tonumber(ARGV[2]) then
    call('LREM', processing, 0, HOLE) -- left by a script that failed halfway
    return { 0, version, now, call('LRANGE', processing, 0, -1) }
  end
end

local function apply(ops, body)
  if ops.permit then
    release_permit(ops.permit)
  end
  if ops.place then
    place(ops.place, body)
  elseif ops.dead_letter then
    dead_letter(ops.dead_letter, body)
  end
  if ops.completion then
    complete(ops.completion, ops.dead_letter)
  end
  if ops.permit then
    open_limiter(ops.permit.limiter.name)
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
    local ops = cjson.decode(ARGV[i + 1])
    if body == '' and (ops.place or ops.dead_letter) then
      body = call('LINDEX', processing, ARGV[i])
    end
    apply(ops, body)
    call('LSET', processing, ARGV[i], HOLE)
  end
  if #ARGV > at + 2 then
    call('LREM', processing, 0, HOLE)
  end
end
