-- Reads a page of the jobs that a sorted set of ids lists. Changes nothing.
-- KEYS: base, ready. ARGV: the set's name, the hash with the jobs, the most jobs and bytes to
-- read, 'up' or 'down', and the id and score that the last page ended with.
-- If the id is '', the page begins at that score. If the direction is 'one', only that id is read.
-- Reply: {{id, score, job, error or nil}, ...}.
-- needs: base

local index, most, most_bytes = base .. ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4])
local order, last, last_score = ARGV[5], ARGV[6], ARGV[7]

local function entries()
  local score, start = call('ZSCORE', index, last), nil
  if order == 'one' then
    return score and { last, score } or {}
  elseif score and tonumber(score) == tonumber(last_score) then
    start = call(order == 'up' and 'ZRANK' or 'ZREVRANK', index, last) + 1
  elseif order == 'up' then
    start = call('ZCOUNT', index, '-inf', '(' .. last_score)
  else
    start = call('ZCOUNT', index, '(' .. last_score, '+inf')
  end
  return call(order == 'up' and 'ZRANGE' or 'ZREVRANGE', index, start, start + most - 1, 'WITHSCORES')
end

local page, bytes, found = {}, 0, entries()
for i = 1, #found, 2 do
  local id = found[i]
  local body = call('HGET', base .. ARGV[2], id) or ''
  local reason = ARGV[2] == 'dead:jobs' and call('HGET', base .. 'dead:errors', id)
  page[#page + 1] = { id, tonumber(found[i + 1]), body, reason }
  bytes = bytes + #body + #(reason or '')
  if bytes >= most_bytes then
    break
  end
end
return page
