-- Settles a consumer's finished jobs and claims more. No other script hands out jobs.
-- KEYS: base, ready.
-- ARGV: consumer, the version of its list, lease, how many jobs it wants, Source, Piggyback as JSON
-- or '', the score of the last cancellation that it has seen, then the settlements (lib/settle.lua).
-- Reply: {1, version, now, the jobs claimed, 1 if there may be more, the time until something is
-- due or -1, 1 if paused, the number of cancellations, the new ones with their scores, the answer
-- to the piggyback or nil, a number above 0 if follow-ups are waiting to be forwarded, 1 if a job's
-- arguments may be stored beside it}.
-- If the version is wrong, nothing is done, and the reply is {0, version, now, the processing list}.
-- needs: settle, piggyback, lease

local lease, want, source = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local QUARANTINE, UNLIMITED_FIRST, ONLY_CANCELLED = '1', '2', '3'
local inbox = base .. 'inbox:' .. consumer
local claimed, count, bytes = {}, 0, 0
local paused_key, args_key, fair_key = base .. 'paused', base .. 'args', turns_at(FAIR)
local is_plain, any_detached -- these are set before the claim

local function exists(...)
  return is_plain and 0 or call('EXISTS', ...)
end

-- Moves jobs from the right of a list to the processing list. Returns whether the list is empty.
-- It reads in growing steps, because the size of a job is unknown until it has been read.
local function claim_from(list)
  local step = 1
  while count < want and bytes < MAX_BATCH_BYTES do
    local asked = math.min(step, want - count)
    local bodies = call('LRANGE', list, -asked, -1)
    local first, left = count + 1, #bodies
    while left > 0 and bytes < MAX_BATCH_BYTES do
      local body = bodies[left]
      left = left - 1
      if body ~= WAKE then
        count, bytes = count + 1, bytes + #body
        claimed[count] = body
        if any_detached then
          bytes = bytes + (string.match(body, '"detached":(%d+)') or 0)
        end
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
    step = bytes <= 1000 * count and 125 or math.min(16, math.ceil((MAX_BATCH_BYTES - bytes) * count / bytes))
  end
  return false
end

local function claim_from_waitlist(route, body)
  if route.suspect then
    return admit(route, body)
  end
  take_permits(route)
  call('RPUSH', processing, body)
  count, bytes = count + 1, bytes + #body
  claimed[count] = body
end

-- Claims the jobs of priority 0. Fair tasks and batches get half of the places, or what is left over.
local function claim_usual()
  if exists(fair_key) == 0 then
    return claim_from(inbox) and claim_from(ready)
  end
  serve_turns(FAIR, math.floor((want - count + now % 2) / 2), claim_from_waitlist)
  local exhausted = claim_from(inbox) and claim_from(ready)
  repeat -- a turn may go to a job that is bound for quarantine, and so isn't claimed
    local before = released_jobs
    serve_turns(FAIR, bytes < MAX_BATCH_BYTES and want - count or 0, claim_from_waitlist)
  until released_jobs == before
  if exists(fair_key) == 0 then
    return exhausted
  end
  wake()
  return false
end

-- Claims from each ready list, highest priority first. Returns whether they are all empty.
local function claim_by_priority(lowest)
  local levels = is_plain and {} or call('ZRANGEBYSCORE', priorities, lowest, '+inf')
  for i = 1, #levels do
    levels[i] = tonumber(levels[i])
  end
  levels[#levels + 1] = lowest <= 0 and 0 or nil
  if #levels > 1 then
    table.sort(levels)
  end
  for i = 2, source == UNLIMITED_FIRST and #levels or 0 do
    if levels[i] % 1 == AHEAD and levels[i - 1] == levels[i] - AHEAD then
      levels[i - 1], levels[i] = levels[i], levels[i - 1]
    end
  end
  for i = #levels, 1, -1 do
    local list = list_at(levels[i])
    local exhausted = levels[i] == 0 and claim_usual() or levels[i] ~= 0 and claim_from(list)
    if levels[i] ~= 0 and call('EXISTS', list) == 0 then
      call('ZREM', priorities, levels[i])
    end
    if not exhausted then
      return false
    end
  end
  return true
end

run_even_when_full()
forgive_outage(lease)
renew(consumer, lease)
local out_of_sync = resync()
if out_of_sync then
  return out_of_sync
end

settle(8)
local answer = ARGV[6] ~= '' and apply_piggyback(cjson.decode(ARGV[6]))
local due = promote()
-- A plain queue has none of these keys. One command shows that, and saves asking about each.
is_plain = call('EXISTS', paused_key, args_key, fair_key, priorities, cancelled, outgoing, outgoing_shared) == 0
any_detached = want > 0 and exists(args_key) == 1
local paused, exhausted = exists(paused_key), false
if want > 0 and source == QUARANTINE then
  exhausted = paused == 1 or claim_from(base .. 'suspect')
elseif want > 0 then
  local only_cancelled = paused == 1 or source == ONLY_CANCELLED
  exhausted = claim_by_priority(only_cancelled and CANCELLED_PRIORITY or -CANCELLED_PRIORITY)
end
if not exhausted or paused == 1 or source == QUARANTINE then -- otherwise the inbox is empty already
  empty_inbox(consumer)
  if paused == 0 and exists(priorities) == 1 then
    wake() -- blocked workers watch only `ready`, and not the other priorities
  end
end
local cancellations = is_plain and 0 or call('ZCARD', cancelled)
local newly_cancelled = cancellations > 0 and call('ZRANGEBYSCORE', cancelled, '(' .. ARGV[7], '+inf', 'WITHSCORES', 'LIMIT', 0, MAX_BATCH_JOBS)
return {
  1, version, now, claimed, exhausted and 0 or 1, due == math.huge and -1 or math.max(0, due - now),
  paused, cancellations, newly_cancelled, answer, exists(outgoing, outgoing_shared),
  any_detached,
}
