-- Publishes, withdraws or lists the processes' reports of their long waits.
--
-- The index is a sorted set of "<round> <version> <process>", scored by expiry
-- in the server's milliseconds. Each version of a report has a key of its own.
--
-- KEYS  the index; to write, also the report and the caller's outdated reports
-- ARGV  to write: 1 its life, 2 its entry or "" to withdraw, 3 the report or "" if
--       the server should have it, then the caller's outdated entries
-- Reply the live entries, or to a write 1, or 0 if the report must be sent

local call, index = redis.call, KEYS[1]
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function digits(number) return string.format('%.0f', number) end

if not KEYS[2] then return call('ZRANGEBYSCORE', index, digits(now + 1), '+inf') end

local life, entry, report = ARGV[1], ARGV[2], ARGV[3]
if entry == '' then
  call('DEL', KEYS[2])
else
  if report ~= '' then
    call('SET', KEYS[2], report, 'PX', life)
  elseif call('PEXPIRE', KEYS[2], life) == 0 then
    return 0
  end
  call('ZADD', index, digits(now + life), entry)
  call('PEXPIRE', index, life)
end
for i = 3, #KEYS do call('DEL', KEYS[i]) end
for i = 4, #ARGV do call('ZREM', index, ARGV[i]) end
for _, expired in ipairs(call('ZRANGEBYSCORE', index, '-inf', digits(now), 'LIMIT', '0', '100')) do
  call('ZREM', index, expired)
end
return 1
