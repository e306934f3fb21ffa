-- ARGV 1-3 of a send: producer id, sequence number, seconds to remember it.

-- Runs `send` unless this number, or a later one, has been seen; in that case, `undo`.
local function unless_repeated(send, undo)
  local key = KEYS[1] .. 'sent:' .. ARGV[1]
  local last = redis.call('GET', key)
  if not last or tonumber(last) < tonumber(ARGV[2]) then
    send()
    last = ARGV[2]
  elseif undo then
    undo()
  end
  -- A repeat writes too, so that a WAIT after it covers the first try.
  redis.call('SET', key, last, 'EX', ARGV[3])
end
