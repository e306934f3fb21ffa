-- Reads schedules' last ticks. If asked, it also sends a tick's job, unless another worker has.
-- KEYS: base, ready. ARGV: milliseconds to remember a tick (0 changes nothing), then for each
-- schedule: its name; and, to fire, the last tick as the caller knows it, the new one, the job's
-- Route as JSON, and the job (or else four times '').
-- Reply: {now, then each last tick}. A schedule that is new starts from now.
-- needs: accept

local reply = { now }
for i = 2, #ARGV, 5 do
  local key = base .. 'tick:' .. ARGV[i]
  local last = tonumber(call('GET', key)) or now
  if last == tonumber(ARGV[i + 1]) then
    accept(cjson.decode(ARGV[i + 3]), ARGV[i + 4])
    last = tonumber(ARGV[i + 2])
  end
  if ARGV[1] ~= '0' then
    call('SET', key, digits(last), 'PX', ARGV[1])
  end
  reply[#reply + 1] = last
end
return reply
