-- Adds a worker's counts to the statistics (see statistics.py).
-- needs: base

local MOST_TASKS = 200 -- in one hash

local function add_tally(tally)
  local key, task = base .. tally.key, tally.task
  if task ~= '' and call('HEXISTS', key, 'busy ' .. task) == 0 and call('HINCRBY', key, 'tasks', 1) > MOST_TASKS then
    task = '(other)'
  end
  for measure, amount in pairs(tally.counts) do
    call('HINCRBY', key, task == '' and measure or measure .. ' ' .. task, digits(amount))
  end
  if task == '' then -- each hash gets one such tally, before the others
    call('EXPIRE', key, digits(tally.ttl))
  end
end
