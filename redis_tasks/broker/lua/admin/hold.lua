-- Tells what holds a parked job. It changes nothing but to forget the starts that no longer count.
-- KEYS: base, ready. ARGV: its id. Reply: see Hold in broker/counts.py; nil if it isn't parked.
-- needs: limiter

local encoded = call('HGET', routes, ARGV[1])
if not encoded then
  return nil
end
local route = cjson.decode(encoded)
local waitlist = route.gate and waitlist_key(route.gate.name)
local ahead = waitlist and call('ZRANK', waitlist, ARGV[1])
if not ahead then
  return { route.waits or '', tonumber(call('ZSCORE', base .. 'blocked', ARGV[1])) or 0 }
end
run_even_when_full()
local first_id = route.gate.ordered and call('ZRANGE', waitlist, 0, 0)[1]
local room, changes_at, tightest = room_for(route.gate, first_id, true)
if route.gate.ordered and ahead > 0 then
  room, changes_at, tightest = 0, nil, route.gate
end
local holders = call('ZRANGE', limiter_key('held', tightest), 0, 4)
return { '', ahead, room <= 0 and cjson.encode(tightest), changes_at or false, holders }
