-- Finds the queues that haven't been used for a long time, and forgets those that the caller names.
-- KEYS: the list of queues, the times of use. ARGV: that time in seconds, then the queues to forget.
-- Reply: the other queues that have been unused for so long.

local queues, used = KEYS[1], KEYS[2]
local limit = redis.call('TIME')[1] - ARGV[1]

for i = 2, #ARGV do
  local last_use = tonumber(redis.call('ZSCORE', used, ARGV[i]))
  if last_use and last_use <= limit then -- it may have been sent to since the caller looked
    redis.call('SREM', queues, ARGV[i])
    redis.call('ZREM', used, ARGV[i])
  end
end
return redis.call('ZRANGEBYSCORE', used, '-inf', limit, 'LIMIT', 0, 500)
