import hashlib

from redis_tasks.broker.connection import scripts

SHIM = b"""
    local real = redis
    local redis = { sha1hex = real.sha1hex }
    function redis.call(...)
      local args = { ... }
      for i, arg in ipairs(args) do
        if type(arg) == 'number' and math.abs(arg) >= 1e8 then
          args[i] = string.format('%.17e', arg)
        end
      end
      return real.call(unpack(args))
    end
"""
scripts.Script = lambda source, sha, Script=scripts.Script: Script(
    SHIM + source, hashlib.sha1(SHIM + source).hexdigest().encode()
)
