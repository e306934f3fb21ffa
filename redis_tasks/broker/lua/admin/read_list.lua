-- Reads a page of a list of jobs, from the right. Changes nothing.
-- KEYS: base, ready. ARGV: the list's name, how many to skip, the most jobs and bytes to read.
-- Reply: jobs.
-- needs: base

local skip, most, most_bytes = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local page, bytes, step = {}, 0, 1 -- the steps start small, since a job's size is unknown
while #page < most and bytes < most_bytes do
  local bodies = call('LRANGE', base .. ARGV[1], digits(-skip - #page - step), digits(-skip - #page - 1))
  for i = #bodies, 1, -1 do
    page[#page + 1], bytes = bodies[i], bytes + #bodies[i]
  end
  if #bodies < step then
    break
  end
  step = bytes < 10000 * #page and 16 or 1
end
return page
