-- Removes messages from `outgoing` that their queues now have, and reads the next ones.
-- KEYS: base, ready. ARGV: those messages. Reply: the next messages.
-- needs: base

local outgoing = base .. 'outgoing'
for _, message in ipairs(ARGV) do
  -- Another worker may have removed it, and then LREM would search the whole list.
  if call('LINDEX', outgoing, 0) == message then
    call('LPOP', outgoing)
  end
end
local page, bytes = {}, 0
while #page < 200 and bytes < MOST_BYTES do
  local message = call('LINDEX', outgoing, #page)
  if not message then
    break
  end
  page[#page + 1], bytes = message, bytes + #message
end
return page
