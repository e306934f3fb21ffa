-- ARGV 1-3 of a send: producer id, sequence number, seconds to remember it.

local sent = KEYS[1] .. 'sent:' .. ARGV[1]

local function is_repeat(last)
  return last and tonumber(last) >= tonumber(ARGV[2])
end

-- Comes after whatever can fail. A repeat writes too, so that a WAIT after it covers the first
-- try. Returns whether it is one.
local function record_send()
  local last = redis.call('SET', sent, ARGV[2], 'EX', ARGV[3], 'GET')
  return is_repeat(last) and redis.call('SET', sent, last, 'EX', ARGV[3])
end
