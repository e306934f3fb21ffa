-- Stores jobs that go somewhere other than the back of `ready`, unless this is a resend.
-- KEYS: base, ready. ARGV: producer, sequence number, seconds to remember it, then
-- (Route as JSON or '', job) for each.
-- Reply: nil.
-- needs: sequence, place

local once = base .. 'once'
local ONCE_FOR = 30 * 86400 * SECOND -- unless release.lua shortens it

unless_repeated(function()
  for i = 4, #ARGV, 2 do
    local route = ARGV[i] ~= '' and cjson.decode(ARGV[i]) or {}
    if not (route.once and call('ZSCORE', once, route.id)) then
      place(route, ARGV[i + 1])
    end
    if route.once then
      call('ZADD', once, now + ONCE_FOR, route.id)
    end
  end
end)
