-- Records that a tick of a job begins, unless that or a later one has. Safe to run twice.
--
-- KEYS  the lock, its record: "<tick> <attempt>"
-- ARGV  1 the holder's token, 2 the tick, 3 the attempt, 4 how old and 5 how far ahead
--       a tick may be, 6 the time up to which records may have been lost
-- Reply the outcome, as tick.go numbers them, and the clock
-- Times and lengths are microseconds.

local RECORDED, TAKEN, OUT_OF_RANGE, FORGOTTEN, NOT_HELD = 1, 2, 3, 4, 5
-- The record outlives the last moment at which its tick is accepted, also by a clock that is this far behind.
local SPARE_LIFE = 86400 * 1000000

local tick, max_age, max_lead = tonumber(ARGV[2]), tonumber(ARGV[4]), tonumber(ARGV[5])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
if tick < now - max_age or tick > now + max_lead then return {OUT_OF_RANGE, now} end

local record, stored = ARGV[2] .. ' ' .. ARGV[3], redis.call('GET', KEYS[2])
if stored and stored ~= record then
  local latest = tonumber(string.match(stored, '^(%d+) ') or '')
  if not latest then return redis.error_reply('BADVALUE the record of the latest tick does not begin with a number') end
  if latest >= tick then return {TAKEN, now} end
end
if tick <= tonumber(ARGV[6]) then return {FORGOTTEN, now} end
if redis.call('MGET', KEYS[1])[1] ~= ARGV[1] then return {NOT_HELD, now} end

-- A repeat writes too, since WAIT covers only the writes of its own connection.
redis.call('SET', KEYS[2], record, 'PX', string.format('%.0f', (tick + max_age + SPARE_LIFE - now) / 1000))
return {RECORDED, now}
