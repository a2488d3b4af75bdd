-- Runs a batch of acquisitions and releases, in order. Safe to run twice.
--
-- KEYS  the fence mark, each step's lock, each step's queue
-- ARGV  the six values below, then each step's verb, token and place
-- Reply the fence of this batch's grants, the clock, each step's result
--
-- A queue is a sorted set. Its waiting processes have positive scores, in order
-- of service. Its notes have negative ones:
--   "seen <process>"  when the process last asked
--   "due"             when barging ends and the lock is kept for the first waiter
--   "woken"           the first waiter has been told that the lock was free
-- Times are the server's microseconds.

local ttl, me, channel = ARGV[1], ARGV[2], ARGV[3]
local turn, issued, reserve = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

local GRANTED = -1
local PATIENCE = 1000000 -- a waiter not seen for this long is dead
local MAX_TURN = 50000
local ID_LENGTH = 36

local call = redis.call
local steps = (#KEYS - 1) / 2
local contended = call('EXISTS', unpack(KEYS, steps + 2)) > 0

local now
local function clock()
  if not now then
    local time = call('TIME')
    now = time[1] * 1000000 + time[2]
  end
  return now
end

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- MGET, unlike GET, does not fail on a key of another type.
local function holds(lock, token)
  return token ~= '' and call('MGET', lock)[1] == token
end

-- Returns nil if nobody waits. Otherwise: how long barging may go on, whether
-- the first waiter has been woken, and whether we are in the queue.
local function survey(queue)
  if not contended then return nil end
  local notes = call('ZMSCORE', queue, 'due', 'woken', me)
  if not notes[1] then return nil end
  local left = -notes[1] - clock()
  -- More than a turn is left only if the clock has stepped back.
  if left < 0 or left > MAX_TURN then left = 0 end
  return left, notes[2], notes[3]
end

local function remove(queue, process)
  call('ZREM', queue, process, 'seen ' .. process, 'woken')
end

-- Returns the first live waiter and the time until it counts as dead.
local function first_waiter(queue)
  while true do
    local first = call('ZRANGEBYSCORE', queue, 0, '+inf', 'LIMIT', 0, 1)[1]
    if not first then
      call('DEL', queue)
      return nil
    end
    local silence = math.abs(clock() + (call('ZSCORE', queue, 'seen ' .. first) or 0))
    if silence < PATIENCE then return first, PATIENCE - silence end
    remove(queue, first)
  end
end

local function enqueue(queue, place)
  if place == '0' then
    local last = call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    place = digits(math.max(tonumber(last or 0), 0) + 1)
  end
  call('ZADD', queue, 'NX', place, me, digits(-clock() - turn), 'due')
  call('ZADD', queue, digits(-clock()), 'seen ' .. me)
  call('PEXPIRE', queue, 2 * PATIENCE / 1000)
  contended = true
end

local function wake(lock, queue, first)
  if first and first ~= me then
    call('ZADD', queue, -1, 'woken')
    -- pcall: a user without channel rights must still be able to release.
    redis.pcall('PUBLISH', channel .. string.sub(first, 1, ID_LENGTH), 'w' .. lock)
  end
end

-- Returns 1 if the token was there.
local function release(lock, queue, verb, token, place)
  local held = holds(lock, token)
  if held then call('DEL', lock) end
  if verb == 'undo' then enqueue(queue, place) end

  local left, woken, queued = survey(queue)
  if left then
    if verb == 'leave' and queued then remove(queue, me) end
    -- A waiter that was woken and overtaken comes back by itself when it is due.
    local overtaken = verb == 'release' and woken and left > 0
    if not overtaken then
      local first = first_waiter(queue)
      if held or call('EXISTS', lock) == 0 then wake(lock, queue, first) end
    end
  end
  return held and 1 or 0
end

-- Returns GRANTED, or how soon it is worth asking again without being woken.
local function acquire(lock, queue, verb, token, place)
  local left, woken, queued = survey(queue)
  local barging = not left or (left > 0 and turn > 0 and verb ~= 'yield')
  local first, first_lives
  if queued or not barging then first, first_lives = first_waiter(queue) end

  local allowed = barging or not first or first == me
  if (allowed and call('SET', lock, token, 'NX', 'PX', ttl))
      or (holds(lock, token) and call('PEXPIRE', lock, ttl)) then
    if queued then
      remove(queue, me)
      if first_waiter(queue) and first == me then
        call('ZADD', queue, digits(-clock() - turn), 'due')
      end
    end
    return GRANTED
  end
  if verb == 'try' then return 0 end

  enqueue(queue, place)
  if first == me and woken and left > 0 then return left end
  local expiry = call('PTTL', lock)
  if expiry == -2 then -- free, but kept for the first waiter
    if not woken then wake(lock, queue, first) end
    return first_lives
  end
  return expiry < 0 and PATIENCE or math.min((expiry + 1) * 1000, PATIENCE)
end

local reply, granted = {0, 0}, false
for step = 1, steps do
  local verb, token, place = ARGV[3 * step + 4], ARGV[3 * step + 5], ARGV[3 * step + 6]
  local run = (verb == 'wait' or verb == 'yield' or verb == 'try') and acquire or release
  local result = run(KEYS[step + 1], KEYS[steps + step + 1], verb, token, place)
  granted = granted or result == GRANTED
  reply[step + 2] = result
end

-- The clock keeps fences rising when the data is lost, the mark when the clock steps back.
if granted or issued > 0 then
  local mark = math.max(tonumber(call('GET', KEYS[1]) or 0), issued)
  if granted then
    reply[1] = math.max(clock(), mark + 1)
    mark = math.max(reply[1], reserve)
  end
  call('SET', KEYS[1], digits(mark))
end
reply[2] = now or 0
return reply
