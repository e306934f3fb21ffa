-- ARGV 1-2 of a send: producer id, sequence number.

local sent = KEYS[1] .. 'sent:' .. ARGV[1]
local REMEMBER = '600' -- seconds; a sender stops trying within half of the longest SEND_TIMEOUT

-- Comes after whatever can fail. A repeat writes too, so that a WAIT after it covers the first
-- try. Returns whether it is one.
local function record_send()
  local last = redis.call('SET', sent, ARGV[2], 'EX', REMEMBER, 'GET')
  return last and last - ARGV[2] >= 0 and redis.call('SET', sent, last, 'EX', REMEMBER)
end
