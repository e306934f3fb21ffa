-- Recognizes a resend by its sequence number. ARGV 1-2: producer id, sequence number.
-- KEYS 3, if there is one, is the list of queues. On a cluster another shard holds that.

local sent = KEYS[1] .. 'sent:' .. ARGV[1]
local REMEMBER = '86400' -- seconds; a send that was in doubt may wait this long in an outbox

-- Records the send. Returns whether it is a resend, and whether the queue is known to be in the
-- list of queues. Call this after anything that can fail. A resend also writes, so that the WAIT
-- after it covers the first try too.
local function record_send()
  local last = redis.call('SET', sent, ARGV[2], 'EX', REMEMBER, 'GET')
  local repeated = last and last - ARGV[2] >= 0 and redis.call('SET', sent, last, 'EX', REMEMBER)
  if KEYS[3] then -- the keys are {prefix}:queues and {prefix:queue}:
    return repeated, redis.call('SISMEMBER', KEYS[3], KEYS[1]:sub(#KEYS[3] - 6, -3))
  end
  return repeated, last and 1 or 0 -- a server that has forgotten the sender has lost its data
end
