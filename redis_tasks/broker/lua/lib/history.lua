-- Keeps the records of ended jobs in a stream, within a time and a size. See protocol/history.py.
-- `history:size` counts the bytes that were ever written. `history:marks` has that count for some of
-- the entries, so that the stream can be cut to a size without reading it.
-- needs: base

local history, history_size, history_marks = base .. 'history', base .. 'history:size', base .. 'history:marks'
local MAX_HISTORY, MARKS = 32 * 1024 * 1024, 64

-- Drops the entries before the first mark that is at or after this count of bytes.
local function drop_history_before(count)
  local id = call('ZRANGEBYSCORE', history_marks, digits(count), '+inf', 'LIMIT', 0, 1)[1]
  if id then
    call('XTRIM', history, 'MINID', id)
  else
    call('DEL', history)
  end
  call('ZREMRANGEBYSCORE', history_marks, '-inf', '(' .. digits(count))
end

-- Leaves room for what is written before the next mark.
local function fit_history(written, limit)
  local excess = written - limit + limit / MARKS
  if excess > 0 then
    drop_history_before(excess)
  end
end

local function oldest_allowed(ttl)
  return digits(math.max(0, now / 1000 - ttl))
end

-- Adds the entries at ARGV[at]: HISTORY in milliseconds, the number of values that follow, and for
-- each entry the number of its jobs and its JSON. Returns the index of the next argument.
local function add_to_history(at)
  local ttl, after = ARGV[at], at + 2 + ARGV[at + 1]
  if after == at + 2 then
    return after
  end
  local limit = tonumber(call('HGET', history_size, 'limit')) or MAX_HISTORY
  local step = limit / MARKS
  for i = at + 2, after - 1, 2 do
    local size = math.floor(#ARGV[i + 1] * 1.25) + 32 -- Redis rounds an allocation up
    local id = call('XADD', history, 'MINID', '~', oldest_allowed(ttl), '*', ARGV[i], ARGV[i + 1])
    local written = call('HINCRBY', history_size, 'written', size)
    if written == size or written % step < size then
      call('ZADD', history_marks, digits(written - size), id)
      fit_history(written, limit)
    end
  end
  for _, key in ipairs({ history, history_size, history_marks }) do
    call('PEXPIRE', key, ttl)
  end
  return after
end
