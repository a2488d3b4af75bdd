-- Reads one lock. It is a script because a client may send plain reads to a replica.
--
-- KEYS  the lock and, if the waiters are wanted, its queue
-- Reply as strings: the clock, the milliseconds left (-2 if free, -1 if they never
--       run out), "string" or "other", the value, then the queue with its scores

local time = redis.call('TIME')
local value = redis.call('MGET', KEYS[1])[1]
local reply = {
  string.format('%.0f', time[1] * 1000000 + time[2]),
  string.format('%.0f', redis.call('PTTL', KEYS[1])),
  value and 'string' or 'other',
  value or '',
}
if KEYS[2] then
  for _, item in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES')) do
    reply[#reply + 1] = item
  end
end
return reply
