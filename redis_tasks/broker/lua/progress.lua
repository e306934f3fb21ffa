-- Digests what each job has saved, so that the caller can tell whether the job has made progress.
-- Changes nothing. KEYS: base, ready. ARGV: job ids. Reply: a digest for each, or '' for nothing.
-- needs: base

local digests = {}
for i, id in ipairs(ARGV) do
  local state = base .. 'state:' .. id
  local fields = call('HLEN', state) - call('HEXISTS', state, 'progress') -- a report saves no work
  digests[i] = fields > 0 and redis.sha1hex(fields .. ' ' .. (call('HGET', state, 'cursor') or '')) or ''
end
return digests
