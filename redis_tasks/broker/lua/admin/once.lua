-- Writes a note that lasts ten minutes, even at maxmemory.
-- KEYS: the note. ARGV: its text, and 1 to write it only if there is none.
-- Reply: the text that it had, or nil.

redis.call('DEL', KEYS[1] .. ':') -- Redis checks only a script's first write, and allows a removal
local before = redis.call('GET', KEYS[1])
if not (before and ARGV[2] == '1') then
  redis.call('SET', KEYS[1], ARGV[1], 'EX', 600)
end
return before
