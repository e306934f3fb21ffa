-- Reads a page of a list of jobs, from the right. Changes nothing.
-- KEYS: base, ready. ARGV: the list's name, how many to skip. Reply: jobs.
-- needs: base

local page, bytes, skip = {}, 0, tonumber(ARGV[2])
while #page < 200 and bytes < MOST_BYTES do
  local bodies = call('LRANGE', base .. ARGV[1], -skip - #page - 8, -skip - #page - 1)
  for i = #bodies, 1, -1 do
    page[#page + 1], bytes = bodies[i], bytes + #bodies[i]
  end
  if #bodies < 8 then
    break
  end
end
return page
