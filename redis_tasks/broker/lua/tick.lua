-- Reads a schedule's last tick. If asked, it also sends the next tick's job, unless another worker has.
-- KEYS: base, ready. ARGV: the schedule's name, milliseconds to remember it (0 changes nothing);
-- and, to fire, the last tick as the caller knows it, the new one, the job's Route as JSON, and
-- the job.
-- Reply: {now, the last tick}. A schedule that is new starts from now.
-- needs: accept

local key = base .. 'tick:' .. ARGV[1]
local last = tonumber(call('GET', key)) or now
if ARGV[3] and last == tonumber(ARGV[3]) then
  accept(cjson.decode(ARGV[5]), ARGV[6])
  last = tonumber(ARGV[4])
end
if ARGV[2] ~= '0' then
  call('SET', key, string.format('%.0f', last), 'PX', ARGV[2])
end
return { now, last }
