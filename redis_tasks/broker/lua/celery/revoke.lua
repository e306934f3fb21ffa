-- Records that Celery ids or stamps are revoked. The member '' has the time of the latest.
-- KEYS: the sorted set. ARGV: seconds to remember them, how many to keep, then the names.
-- Reply: nil.

local revoked, now = KEYS[1], redis.call('TIME')[1]

redis.call('ZREMRANGEBYSCORE', revoked, 0, now - ARGV[1]) -- after a removal, even a full Redis writes
for i = 3, #ARGV do
  redis.call('ZADD', revoked, now, ARGV[i])
end
redis.call('ZREMRANGEBYRANK', revoked, 0, -ARGV[2] - 1)
redis.call('ZADD', revoked, now, '')
redis.call('EXPIRE', revoked, ARGV[1])
