-- Summarizes the dead jobs of each kind, which is a task and a type of error. Changes nothing.
-- KEYS: base, ready. ARGV: the most bytes to read, then the kinds.
-- Reply: for each of the first kinds, {kind, count, and the newest job's id, time of death, error
-- and body ('' if it is large)}, or {} if it has no jobs left.
-- needs: base

local LARGE = 16 * 1024
local kinds, bytes = {}, 0
for i = 2, #ARGV do
  local index = base .. 'dead:of:' .. ARGV[i]
  local id, time = unpack(call('ZRANGE', index, -1, -1, 'WITHSCORES'))
  kinds[i - 1] = {}
  if id then
    local reason = call('HGET', base .. 'dead:errors', id)
    local body = call('HSTRLEN', base .. 'dead:jobs', id) < LARGE and call('HGET', base .. 'dead:jobs', id) or ''
    kinds[i - 1] = { ARGV[i], call('ZCARD', index), id, tonumber(time), reason, body }
    bytes = bytes + #reason + #body
  end
  if bytes >= tonumber(ARGV[1]) then
    break
  end
end
return kinds
