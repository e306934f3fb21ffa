-- Accepts jobs that have a route, unless this is a resend.
-- KEYS: base, ready, and at times the list of queues.
-- ARGV: producer, sequence number, then
-- (Route as JSON or '', job) for each.
-- Reply: {1 if the queue is known to be listed, else 0; JSON or nil: {position from 1: id} for the
-- jobs that were merged into waiting ones}.
-- needs: dedupe, accept

local last_reply = sent .. ':merged'

if (call('GET', sent) or 0) - ARGV[2] < 0 then
  local merged = {}
  for i = 3, #ARGV, 2 do
    local route = ARGV[i] ~= '' and cjson.decode(ARGV[i]) or {}
    if route.forwarded then
      run_even_when_full()
    elseif i == 3 then -- check now: after a route's first removal, Redis would take anything
      refuse_when_full()
    end
    merged[string.format('%d', (i - 1) / 2)] = accept(route, ARGV[i + 1])
  end
  if next(merged) then
    call('SET', last_reply, cjson.encode(merged), 'EX', REMEMBER)
  else
    call('DEL', last_reply)
  end
end
local _, listed = record_send()
return { listed, call('GET', last_reply) }
