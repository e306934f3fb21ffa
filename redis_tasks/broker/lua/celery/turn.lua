-- Spaces one worker's starts of a rate-limited Celery task, over all its processes.
-- KEYS: a hash. ARGV: microseconds between starts, and the longest wait that a thread can do itself.
-- Reply: {1, how long to wait before starting}, or {0, how long to put the job off}.

local key, interval = KEYS[1], tonumber(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

redis.call('HDEL', key, '') -- after a removal, even a full Redis writes
-- `next` is when a job may start. `last` is when the last of the jobs that were put off comes back.
local times = redis.call('HMGET', key, 'next', 'last')
local next_start, last = math.max(times[1] or 0, now), tonumber(times[2]) or 0
local may_start = next_start - now <= tonumber(ARGV[2])
local turn = may_start and next_start or math.max(next_start, last + interval)
redis.call('HSET', key, may_start and 'next' or 'last', string.format('%.0f', may_start and turn + interval or turn))
redis.call('PEXPIRE', key, string.format('%.0f', (math.max(turn, last) + interval - now) / 1000 + 1000))
return { may_start and 1 or 0, turn - now }
