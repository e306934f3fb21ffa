-- Pushes jobs whose arguments an MSET in the same MULTI has written to `incoming:1` and so on,
-- unless this is a resend. See protocol/detached.py.
-- KEYS: base, ready, and at times the list of queues.
-- ARGV: producer, sequence number, then (id, job) for each. The id is '' if the job is whole.
-- Reply: 1 if the queue is known to be listed, else 0.
-- needs: dedupe

local base = KEYS[1]
local is_new = (redis.call('GET', sent) or 0) - ARGV[2] < 0
for i = 3, #ARGV, 2 do
  local incoming = base .. 'incoming:' .. string.format('%d', (i - 1) / 2)
  if is_new and ARGV[i] ~= '' then
    redis.call('RENAME', incoming, base .. 'args:' .. ARGV[i])
    redis.call('SADD', base .. 'args', ARGV[i])
  else
    redis.call('UNLINK', incoming)
  end
  if is_new then
    redis.call('LPUSH', KEYS[2], ARGV[i + 1])
  end
end
local _, listed = record_send()
return listed
