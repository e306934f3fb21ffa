-- What nearly every script starts with. Scripts don't roll back, so each writes a job's new
-- copy before it removes the old one.

local base, ready = KEYS[1], KEYS[2]
local call = redis.call
-- Messages for other queues. Those with a shared result are kept from workers that know only format 1.
local outgoing, outgoing_shared = base .. 'outgoing', base .. 'outgoing:shared'

local WAKE = '{"wake":true}'
local MAX_BATCH_JOBS, MAX_BATCH_BYTES = 500, 8 * 1024 * 1024
local SECOND = 1000000

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- Formats a whole number for a command. Left to itself, Redis 7.2 passes 100000000 as "1e+8".
local function digits(number)
  return string.format('%.0f', number)
end

-- At maxmemory a script is refused only until its first write, and one that frees memory passes.
local function run_even_when_full()
  call('ZREM', base .. 'leases', '')
end

-- Fails at maxmemory, and otherwise changes nothing. No key is named `base`.
local function refuse_when_full()
  call('SET', base, '', 'XX')
end

-- The lowest score in a sorted set, or nil.
local function earliest(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- The first members of a sorted set whose score is at most `limit`.
local function up_to(key, limit, most)
  return call('ZRANGEBYSCORE', key, '-inf', limit, 'LIMIT', 0, most)
end
