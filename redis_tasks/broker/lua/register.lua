-- Adds a queue to the list of queues. Notes when it was used, unless someone added it by hand.
-- KEYS: the list, the times of use. ARGV: the queue. Reply: nil.

local queues, used, queue = KEYS[1], KEYS[2], ARGV[1]

redis.call('ZREM', used, '') -- a full Redis lets a script go on once it has run a removal
if redis.call('SADD', queues, queue) == 1 or redis.call('ZSCORE', used, queue) then
  redis.call('ZADD', used, redis.call('TIME')[1], queue)
  redis.call('EXPIRE', used, '31536000') -- a year
end
