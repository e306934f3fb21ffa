-- Drops the older half of a queue's history, because Redis is full.
-- KEYS: base, ready. Reply: 1 if it had any history, else 0.
-- needs: history

local had_any = call('EXISTS', history)
if had_any == 1 then
  local written = tonumber(call('HGET', history_size, 'written')) or 0
  drop_history_before((written + (earliest(history_marks) or written)) / 2 + 1)
end
return had_any
