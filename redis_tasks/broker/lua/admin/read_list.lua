-- Reads a page of a list of jobs. Position 1 is the front, on the right. Changes nothing.
-- KEYS: base, ready. ARGV: the list's name, the first position, the most jobs and bytes to read, and
-- 'up', or 'down' to go towards the front.
-- Reply: {the position of the first job, the jobs}.
-- needs: base

local list, most, most_bytes, down = base .. ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == 'down'
local first = down and math.min(tonumber(ARGV[2]), call('LLEN', list)) or tonumber(ARGV[2])
local page, bytes, step = {}, 0, 1 -- the steps start small, since a job's size is unknown
most = down and math.min(most, first) or most
while #page < most and bytes < most_bytes do
  local nearest = down and first - #page - step + 1 or first + #page
  local bodies = call('LRANGE', list, digits(-nearest - step + 1), digits(-nearest))
  for i = 1, #bodies do
    local body = bodies[down and i or #bodies + 1 - i]
    page[#page + 1], bytes = body, bytes + #body
  end
  if #bodies < step then
    break
  end
  step = math.min(most - #page, bytes < 1000 * #page and 125 or bytes < 10000 * #page and 16 or 1)
end
return { first, page }
