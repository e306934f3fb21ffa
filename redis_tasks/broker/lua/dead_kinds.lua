-- Lists the kinds of failure. Changes nothing.
-- KEYS: base, ready. Reply: {{kind, count, latest time of death}, ...}, for at most 500 kinds.
-- needs: dead

local kinds = {}
for i, kind in ipairs(call('SRANDMEMBER', dead .. ':kinds', MOST_JOBS)) do
  local index = dead .. ':of:' .. kind
  local latest = call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  kinds[i] = { kind, call('ZCARD', index), tonumber(latest) }
end
return kinds
