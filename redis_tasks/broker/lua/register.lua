-- Adds a queue to the list of queues. Records the time of use, unless the queue was added by hand.
-- Also records the sender's name for this Redis, by which a relay recognises its outbox rows.
-- KEYS: the list, the times of use, the names. ARGV: the queue, the name. Reply: nil.

local queues, used, names, queue = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local now, YEAR = redis.call('TIME')[1], '31536000'

redis.call('ZREMRANGEBYSCORE', names, 1, now - YEAR) -- after a removal, even a full Redis writes
if redis.call('SADD', queues, queue) == 1 or redis.call('ZSCORE', used, queue) then
  redis.call('ZADD', used, now, queue)
  redis.call('EXPIRE', used, YEAR)
end
redis.call('ZADD', names, now, ARGV[2])
redis.call('EXPIRE', names, YEAR)
