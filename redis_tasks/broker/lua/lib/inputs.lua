-- Stores the results that a workflow's step gets from the steps before it.
-- A large result that many steps need is stored once, in `result:<id of its job>` with a count of
-- its readers. Each step's input is then "@" and that id.
-- needs: base

local function inputs_of(id)
  return base .. 'inputs:' .. id
end

-- Returns false if the step has that input already.
local function add_input(id, index, result, source)
  if call('HSETNX', inputs_of(id), index, source and '@' .. source or result) == 0 then
    return false
  end
  if source then
    local shared = base .. 'result:' .. source
    if call('HINCRBY', shared, 'readers', 1) == 1 then
      call('HSET', shared, 'value', result)
    end
    call('HSET', inputs_of(id), 'shared', (call('HGET', inputs_of(id), 'shared') or '') .. ' ' .. source)
  end
  return true
end

local function drop_arguments(id)
  call('UNLINK', base .. 'args:' .. id)
  call('SREM', base .. 'args', id)
end

-- Removes what a job would need to resume: its inputs, cursor, steps and notifications.
local function drop_state(id)
  for source in string.gmatch(call('HGET', inputs_of(id), 'shared') or '', '[^ ]+') do
    if call('HINCRBY', base .. 'result:' .. source, 'readers', -1) <= 0 then
      call('UNLINK', base .. 'result:' .. source)
    end
  end
  call('UNLINK', base .. 'state:' .. id, inputs_of(id), base .. 'notes:' .. id)
end
