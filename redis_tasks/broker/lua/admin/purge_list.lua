-- Cancels the jobs in one page of a ready list, and takes them out of that list.
-- It goes from the back to the front, so a worker that claims meanwhile makes it miss no job.
-- KEYS: base, ready. ARGV: the list's name, the page's first position (the front is 1), the names of
-- the task as a JSON object or '' for any, and an id to begin those of jobs that have none.
-- Reply: {the next page's position or 0, how many jobs were cancelled}.
-- needs: cancel

local list, tasks = base .. ARGV[1], ARGV[3] ~= '' and cjson.decode(ARGV[3])
local PURGED = '{"purged":true}'

-- Jobs that report an end stay unless their task is named, since this purge may have sent them.
local function is_wanted(job)
  if tasks then
    return tasks[job.task]
  end
  return not (type(job.control) == 'table' and job.control.is_alarm) and job.task ~= 'redis_tasks.celery.report'
end

run_even_when_full()
local length = call('LLEN', list)
local at = math.min(tonumber(ARGV[2]), length)
local last, bytes, removed, count = math.max(1, at - MAX_BATCH_JOBS + 1), 0, 0, 0
while at >= last and bytes < MAX_BATCH_BYTES / 8 do
  local body = call('LINDEX', list, digits(-at))
  local is_json, job = pcall(cjson.decode, body)
  if is_json and type(job) == 'table' and type(job.task) == 'string' and is_wanted(job) then
    if type(job.id) ~= 'string' or job.id == '' then
      job.id = string.format('%s%04x', ARGV[4], removed)
      body = string.match(body, '^(.*)}') .. ',"id":"' .. job.id .. '"}'
    end
    local was_cancelled = call('ZSCORE', cancelled, job.id)
    if was_cancelled or cancel(job.id) then
      enqueue_cancelled(nil, body)
      call('LSET', list, digits(-at), PURGED)
      removed, count = removed + 1, count + (was_cancelled and 0 or 1)
    end
  end
  at, bytes = at - 1, bytes + #body
end
if removed > 0 then
  call('LREM', list, at > length / 2 and removed or -removed, PURGED)
end
if call('EXISTS', list) == 0 then
  call('ZREM', priorities, string.match(ARGV[1], '^ready:(.+)') or '')
end
return { at, count }
