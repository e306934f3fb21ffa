-- Reads fields of several hashes. Changes nothing.
-- KEYS: base, ready. ARGV: JSON, {{a hash's name, its fields}, ...}.
-- Reply: the values in that order, with 0 for those that are missing.
-- needs: base

local numbers = {}
for _, wanted in ipairs(cjson.decode(ARGV[1])) do
  for _, value in ipairs(call('HMGET', base .. wanted[1], unpack(wanted[2]))) do
    numbers[#numbers + 1] = tonumber(value) or 0
  end
end
return numbers
