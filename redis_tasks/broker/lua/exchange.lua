-- Settles finished jobs and claims more. Nothing else hands out jobs.
-- KEYS: base, ready. ARGV: consumer, version, lease, how many it wants, the list to take them
-- from, then the settlement (lib/settle.lua).
-- Reply: {1, version, now, jobs claimed, whether there may be more, time until the next
-- scheduled job or -1}, or {0, version, now, the processing list} if nothing was done.
-- needs: settle, lease

local lease, want, source = tonumber(ARGV[3]), tonumber(ARGV[4]), base .. ARGV[5]
local claimed, count, bytes = {}, 0, 0

-- Claims from the right of a list. Sizes are unknown until read, so it reads in growing steps.
-- Returns whether the list ran dry.
local function claim_from(list)
  local step = 8
  while count < want and bytes < MOST_BYTES do
    local asked = math.min(step, want - count)
    local bodies = call('LRANGE', list, -asked, -1)
    local first, left = count + 1, #bodies
    while left > 0 and bytes < MOST_BYTES do
      local body = bodies[left]
      left = left - 1
      if body ~= WAKE then
        count, bytes = count + 1, bytes + #body
        claimed[count] = body
      end
    end
    if count >= first then
      call('RPUSH', processing, unpack(claimed, first, count))
    end
    if #bodies > 0 then
      call('LTRIM', list, 0, left - #bodies - 1)
    end
    if #bodies < asked and left == 0 then
      return true
    end
    step = bytes < 10000 * count and 64 or 8
  end
  return false
end

run_even_when_full()
forgive_outage(lease)
renew(consumer, lease)
local corrected = correction()
if corrected then
  return corrected
end

settle(6)
local next_due = promote()
local dry = want > 0 and claim_from(source)
return { 1, version, now, claimed, dry and 0 or 1, next_due and math.max(0, next_due - now) or -1 }
