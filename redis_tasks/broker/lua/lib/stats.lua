-- Adds a worker's counts to the statistics (see broker/stats.py).
-- needs: base

local MAX_TASKS = 200 -- the most tasks that one hash counts separately

local function add_stats(delta)
  local key, task = base .. delta.key, delta.task
  if task ~= '' and call('HEXISTS', key, 'busy ' .. task) == 0 and call('HINCRBY', key, 'tasks', 1) > MAX_TASKS then
    task = '(other)'
  end
  for measure, amount in pairs(delta.counts) do
    call('HINCRBY', key, task == '' and measure or measure .. ' ' .. task, digits(amount))
  end
  if task == '' then -- each hash gets one delta without a task, before the others
    call('EXPIRE', key, digits(delta.ttl))
  end
end
