-- Definitions that nearly every script starts with.
-- A script that fails isn't rolled back, so each writes a job's new copy before it removes the old.

local base, ready = KEYS[1], KEYS[2]
local call = redis.call
-- Follow-ups for other queues. Workers that know only format 1 can't deliver a shared result, so
-- those follow-ups have a list of their own.
local outgoing, outgoing_shared = base .. 'outgoing', base .. 'outgoing:shared'

local WAKE = '{"wake":true}' -- pushing this token wakes a blocked worker
local MAX_BATCH_JOBS, MAX_BATCH_BYTES = 500, 8 * 1024 * 1024
local SECOND = 1000000

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- Formats a whole number for a command. Left to itself, Redis 7.2 passes 100000000 as "1e+8".
local function digits(number)
  return string.format('%.0f', number)
end

-- Lets the script run at maxmemory. Redis checks only a script's first write, and allows a removal.
local function run_even_when_full()
  call('ZREM', base .. 'leases', '')
end

-- Fails at maxmemory, and otherwise changes nothing. No key is named `base`.
local function refuse_when_full()
  call('SET', base, '', 'XX')
end

-- Returns the lowest score in a sorted set, or nil.
local function earliest(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- Returns the first members of a sorted set whose score is at most `limit`.
local function up_to(key, limit, most)
  return call('ZRANGEBYSCORE', key, '-inf', limit, 'LIMIT', 0, most)
end
