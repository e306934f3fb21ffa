-- Adds a queue to the list of queues. Records the time of use, unless the queue was added by hand.
-- KEYS: the list, the times of use. ARGV: the queue. Reply: nil.

local queues, used, queue = KEYS[1], KEYS[2], ARGV[1]

redis.call('ZREM', used, '') -- after a removal, even a full Redis lets the script write
if redis.call('SADD', queues, queue) == 1 or redis.call('ZSCORE', used, queue) then
  redis.call('ZADD', used, redis.call('TIME')[1], queue)
  redis.call('EXPIRE', used, '31536000') -- a year
end
