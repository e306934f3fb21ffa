-- Dead jobs, by id, by time and by kind of failure.
-- needs: inputs

local dead = base .. 'dead'

-- Removes a dead job. Returns whether there was one.
local function exhume(id)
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

-- Removes a dead job for good, and with it the steps that were waiting for it.
local function discard(id)
  for _, message in ipairs(cjson.decode(call('HGET', dead .. ':farewells', id) or '[]')) do
    call('RPUSH', outgoing, message)
  end
  drop_state(id)
  return exhume(id)
end

local buried = 0

local function bury(grave, body)
  local id = grave.id
  exhume(id)
  buried = buried + 1 -- keeps them in order
  call('ZADD', dead, now + buried, id)
  call('ZADD', dead .. ':of:' .. grave.kind, now + buried, id)
  call('SADD', dead .. ':kinds', grave.kind)
  call('HSET', dead .. ':kind', id, grave.kind)
  call('HSET', dead .. ':errors', id, grave.error)
  if grave.farewells then
    call('HSET', dead .. ':farewells', id, cjson.encode(grave.farewells))
  end
  call('HSET', dead .. ':jobs', id, body)
end
