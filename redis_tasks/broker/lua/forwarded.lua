-- Removes messages from `outgoing` that their queues now have, and reads the next ones.
-- KEYS: base, ready. ARGV: the list's name, then those messages. Reply: the next messages.
-- needs: base

local list = base .. ARGV[1]
for i = 2, #ARGV do
  -- Another worker may have removed it, and then LREM would search the whole list.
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
