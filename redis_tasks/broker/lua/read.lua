-- Reads a page of the jobs that a sorted set of ids lists. Changes nothing.
-- KEYS: base, ready. ARGV: the set's name, the hash with the jobs, 'up' or 'down', and the id
-- and score that the last page ended with ('' for none); or 'one' and the id that is wanted.
-- Reply: {{id, score, job, error or nil}, ...}.
-- needs: base

local index, order, last = base .. ARGV[1], ARGV[3], ARGV[4]
local PAGE = 200

local function entries()
  if order == 'one' then
    local score = call('ZSCORE', index, last)
    return score and { last, score } or {}
  end
  local start = 0
  if last ~= '' then
    local rank = call(order == 'up' and 'ZRANK' or 'ZREVRANK', index, last)
    if rank and tonumber(call('ZSCORE', index, last)) == tonumber(ARGV[5]) then
      start = rank + 1
    elseif order == 'up' then
      start = call('ZCOUNT', index, '-inf', '(' .. ARGV[5])
    else
      start = call('ZCOUNT', index, '(' .. ARGV[5], '+inf')
    end
  end
  return call(order == 'up' and 'ZRANGE' or 'ZREVRANGE', index, start, start + PAGE - 1, 'WITHSCORES')
end

local page, bytes, found = {}, 0, entries()
for i = 1, #found, 2 do
  local id = found[i]
  local body = call('HGET', base .. ARGV[2], id) or ''
  page[#page + 1] = { id, tonumber(found[i + 1]), body, call('HGET', base .. 'dead:errors', id) }
  bytes = bytes + #body
  if bytes >= MOST_BYTES then
    break
  end
end
return page
