-- What nearly every script starts with. Scripts don't roll back, so each writes a job's new
-- copy before it removes the old one.

local base, ready = KEYS[1], KEYS[2]
local call = redis.call

local WAKE = '{"wake":true}'
local MOST_JOBS, MOST_BYTES = 500, 8 * 1024 * 1024
local SECOND = 1000000

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- At maxmemory a script is refused only until its first write, and one that frees memory passes.
local function run_even_when_full()
  call('ZREM', base .. 'leases', '')
end

-- The lowest score in a sorted set, or nil.
local function earliest(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- The first members of a sorted set whose score is at most `limit`.
local function up_to(key, limit, most)
  return call('ZRANGEBYSCORE', key, '-inf', limit, 'LIMIT', 0, most)
end
