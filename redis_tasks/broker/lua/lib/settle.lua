-- Takes jobs out of a processing list. ARGV 1-2: the consumer, and the version of its list that
-- the caller knows. The settlements come last in ARGV:
--   the history's new entries (lib/history.lua);
--   the number of acknowledged jobs at the head, at the tail, and in between;
--   the positions of those in between;
--   (position, SettleOps as JSON, new body or '') for each job that needs more than removing.
-- Positions count from the first job that is left after the head has been trimmed.
-- needs: complete, dead, history

local consumer = ARGV[1]
local processing, versions = base .. 'processing:' .. consumer, base .. 'versions'
local version = tonumber(call('HGET', versions, consumer)) or 0
local HOLE = WAKE -- this overwrites a settled job, so that the other positions stay valid

-- Returns nil if the caller knows the current version, and else a reply with the real list.
local function resync()
  if version ~= tonumber(ARGV[2]) then
    call('LREM', processing, 0, HOLE) -- a script that failed halfway may have left some
    return { 0, version, now, call('LRANGE', processing, 0, -1) }
  end
end

-- Notes what became of a job whose process is ending. sweep.lua reads the notes.
local left_by = base .. 'left:' .. consumer
local function note_left(id, task, fate)
  call('HINCRBY', left_by, '#' .. fate, 1)
  if call('HLEN', left_by) < 25 then
    call('HSET', left_by, cjson.encode({ id = id, task = task }), fate)
  end
  call('EXPIRE', left_by, 86400)
end

local function apply(ops, body)
  if ops.left then
    note_left(unpack(ops.left))
  end
  if ops.permit then
    release_permit(ops.permit)
  end
  if ops.suspension then
    suspend(ops.suspension, ops.place, body)
  elseif ops.place then
    place(ops.place, body)
  elseif ops.dead_letter then
    dead_letter(ops.dead_letter, body)
  end
  if ops.completion then
    complete(ops.completion, ops.dead_letter)
  end
  if ops.permit then
    open_limiter(ops.permit.limiter)
  end
end

-- Applies the settlements that begin at ARGV[at], and gives the list a new version.
local function settle(at)
  version = math.max(now, version + 1) -- with the clock, a new primary can't reuse a version
  call('HSET', versions, consumer, version)

  at = add_to_history(at)
  local head, tail, holes = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  if head + tail > 0 then
    call('LTRIM', processing, head, -1 - tail)
  end
  for i = at + 3, at + 2 + holes do
    call('LSET', processing, ARGV[i], HOLE)
  end
  if #ARGV >= at + 3 + holes then
    empty_inbox(consumer) -- this comes first, so that requeued jobs end up ahead of the inbox's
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
