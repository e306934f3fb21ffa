-- Renews one worker's leases on many queues that have no jobs, and does none of their upkeep.
-- It touches several queues, so it isn't used on a cluster.
-- KEYS: base and ready of any of them. ARGV: lease, the consumers as JSON, then for each queue its
-- base and the time that the last call returned for it, or 0.
-- Reply: for each queue, 0 if it needs renew.lua, or else the time before which none of its leases
-- can run out.
-- needs: lease

local lease, consumers = tonumber(ARGV[1]), cjson.decode(ARGV[2])
local count = (#ARGV - 2) / 2
local function base_of(number)
  return ARGV[2 * number + 1]
end

local deadlines = {}
for i, consumer in ipairs(consumers) do
  deadlines[2 * i - 1], deadlines[2 * i] = digits(now + lease), consumer
end

local function renew_quiet(number)
  local key, safe_until = base_of(number) .. 'leases', tonumber(ARGV[2 * number + 2])
  if call('ZADD', key, 'XX', 'CH', unpack(deadlines)) < #consumers then
    return 0 -- Redis doesn't know one of the consumers
  end
  safe_until = safe_until > now and safe_until or earliest(key)
  return safe_until > now and safe_until or 0
end

run_even_when_full()
local clocks, renewed, reply = {}, {}, {}
for number = 1, count do
  clocks[number] = base_of(number) .. 'renewed'
end
for number, last in ipairs(call('MGET', unpack(clocks))) do
  reply[number] = 0
  if not follows_outage(last, lease) then
    reply[number] = renew_quiet(number)
    renewed[#renewed + 1], renewed[#renewed + 2] = clocks[number], digits(now)
  end
end
if #renewed > 0 then
  call('MSET', unpack(renewed))
end
return reply
