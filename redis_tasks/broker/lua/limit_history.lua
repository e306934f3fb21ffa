-- Sets the most bytes that a queue's history may take, and drops what is too much or too old.
-- KEYS: base, ready. ARGV: the bytes, and HISTORY in milliseconds (0 keeps nothing). Reply: nil.
-- needs: history

local limit, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
run_even_when_full()
if ttl == 0 then
  call('UNLINK', history, history_size, history_marks)
  return
end
if limit < MAX_HISTORY then
  call('HSET', history_size, 'limit', ARGV[1])
  call('PEXPIRE', history_size, digits(math.max(ttl, 3600000)))
else
  call('HDEL', history_size, 'limit')
end
if call('EXISTS', history) == 1 then
  call('XTRIM', history, 'MINID', oldest_allowed(ttl))
  fit_history(tonumber(call('HGET', history_size, 'written')) or 0, limit)
end
