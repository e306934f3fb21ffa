-- Stores dead jobs, indexed by id, by time and by kind of failure.
-- needs: inputs

local dead = base .. 'dead'

-- Removes a dead job. Returns whether there was one.
local function remove_dead(id)
  local kind = call('HGET', dead .. ':kind', id)
  if kind then
    call('ZREM', dead .. ':of:' .. kind, id)
    if call('EXISTS', dead .. ':of:' .. kind) == 0 then
      call('SREM', dead .. ':kinds', kind)
    end
    for _, hash in ipairs({ ':jobs', ':errors', ':kind', ':farewells' }) do
      call('HDEL', dead .. hash, id)
    end
  end
  return call('ZREM', dead, id) == 1
end

-- Deletes a dead job for good, and cancels the steps that were waiting for it.
local function discard(id)
  for _, message in ipairs(cjson.decode(call('HGET', dead .. ':farewells', id) or '[]')) do
    call('RPUSH', outgoing, message)
  end
  drop_state(id)
  drop_arguments(id)
  return remove_dead(id)
end

local dead_count = 0

local function dead_letter(letter, body)
  local id = letter.id
  remove_dead(id)
  dead_count = dead_count + 1 -- this keeps the jobs of one script call in order
  call('ZADD', dead, now + dead_count, id)
  call('ZADD', dead .. ':of:' .. letter.kind, now + dead_count, id)
  call('SADD', dead .. ':kinds', letter.kind)
  call('HSET', dead .. ':kind', id, letter.kind)
  call('HSET', dead .. ':errors', id, letter.error)
  if letter.on_discard then
    call('HSET', dead .. ':farewells', id, cjson.encode(letter.on_discard))
  end
  call('HSET', dead .. ':jobs', id, body)
end
