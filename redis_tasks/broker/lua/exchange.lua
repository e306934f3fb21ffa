-- Settles finished jobs and claims more. Nothing else hands out jobs.
-- KEYS: base, ready. ARGV: consumer, version, lease, how many it wants, 1 to take suspect jobs
-- instead of ready ones, Notes as JSON or '', then the settlement (lib/settle.lua).
-- Reply: {1, version, now, jobs claimed, 1 if there may be more, time until something is due or
-- -1, 1 if paused, 1 if any job is marked as cancelled, the checked ids that are, 1 if `outgoing`
-- has messages}; or {0, version, now, the processing list} if nothing was done.
-- needs: settle, notes, lease

local lease, want = tonumber(ARGV[3]), tonumber(ARGV[4])
local inbox = base .. 'inbox:' .. consumer
local claimed, count, bytes = {}, 0, 0

-- Claims from the right of a list. Sizes are unknown until read, so it reads in growing steps.
-- Returns whether the list ran dry.
local function claim_from(list)
  local step = 1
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
    step = bytes <= 1000 * count and 125 or math.min(16, math.ceil((MOST_BYTES - bytes) * count / bytes))
  end
  return false
end

-- Highest priority first. Returns whether every list ran dry.
local function claim_by_priority(lowest)
  local levels = call('ZRANGEBYSCORE', priorities, lowest, '+inf')
  for i = 1, #levels do
    levels[i] = tonumber(levels[i])
  end
  levels[#levels + 1] = lowest <= 0 and 0 or nil
  table.sort(levels)
  for i = #levels, 1, -1 do
    local list = list_at(levels[i])
    local dry = (levels[i] ~= 0 or claim_from(inbox)) and claim_from(list)
    if levels[i] ~= 0 and call('EXISTS', list) == 0 then
      call('ZREM', priorities, levels[i])
    end
    if not dry then
      return false
    end
  end
  return true
end

run_even_when_full()
forgive_outage(lease)
renew(consumer, lease)
local corrected = correction()
if corrected then
  return corrected
end

settle(7)
local stopped = ARGV[6] ~= '' and take_notes(cjson.decode(ARGV[6])) or {}
local due = promote()
local paused, dry = call('EXISTS', base .. 'paused'), false
if want > 0 and ARGV[5] == '1' then
  dry = paused == 1 or claim_from(base .. 'suspect')
elseif want > 0 then
  dry = claim_by_priority(paused == 1 and DOOMED or -DOOMED)
end
empty_inbox(consumer)
if paused == 0 and call('EXISTS', priorities) == 1 then
  wake() -- no blocked worker watches those lists
end
return {
  1, version, now, claimed, dry and 0 or 1, due == math.huge and -1 or math.max(0, due - now),
  paused, call('EXISTS', cancelled), stopped, call('EXISTS', base .. 'outgoing'),
}
