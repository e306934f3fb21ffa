-- Removes the follow-ups that have been delivered from `outgoing`, and reads the next ones.
-- KEYS: base, ready. ARGV: the list's name, then those follow-ups. Reply: the next follow-ups.
-- needs: base

local list = base .. ARGV[1]
for i = 2, #ARGV do
  -- Look only at the head. If another worker has removed it, LREM would search the whole list.
  if call('LINDEX', list, 0) == ARGV[i] then
    call('LPOP', list)
  end
end
local page, bytes = {}, 0
while #page < 200 and bytes < MAX_BATCH_BYTES / 8 do
  local message = call('LINDEX', list, #page)
  if not message then
    break
  end
  page[#page + 1], bytes = message, bytes + #message
end
return page
