-- Changes the hash of the schedules that were added or paused, and gives it a new version.
-- KEYS: the hash. ARGV: the most fields that it may have, a new version, then (field, value) for
-- each change. An empty value removes the field.
-- Reply: 0 if the hash is full, else 1.

local changed = false
for i = 3, #ARGV, 2 do
  local old = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i])
  elseif old == '' and redis.call('HLEN', KEYS[1]) > tonumber(ARGV[1]) then
    return 0
  else
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
  changed = changed or old ~= ARGV[i + 1]
end
if changed then
  redis.call('HSET', KEYS[1], 'version', ARGV[2])
end
if redis.call('HLEN', KEYS[1]) == 1 then
  redis.call('DEL', KEYS[1])
end
return 1
