-- Changes the hash in which a worker describes itself to Celery's `inspect`.
-- KEYS: the hash. ARGV: seconds to keep it, HSET or HINCRBY, then (field, value) pairs. Reply: nil.

for i = 3, #ARGV, 2 do
  redis.call(ARGV[2], KEYS[1], ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', KEYS[1], ARGV[1])
