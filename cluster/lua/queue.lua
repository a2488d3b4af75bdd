-- The queue of processes that wait for a lock. This file comes before lock.lua
-- in its script, which calls load_queues only when it meets contention.
--
-- A queue is a sorted set. Its waiting processes have positive scores, in order
-- of service: usually the time at which each first asked. Its notes have negative ones:
--   "seen <process>"    when the process last asked
--   "reader <process>"  it waits to read
--   "due"               when barging ends and the lock is kept for the first waiter
--   "woken"             the first waiter has been told that it could enter
--   "missed"            when the first waiter was found silent
-- Times are the server's microseconds.

local function load_queues(call, now, ttl, me, turn, get_shares)
  local PATIENCE = 1000000 -- a waiter not seen for this long is silent
  local GRACE = 200000 -- it is dropped this long after that is noticed, in case it was the server that stalled
  local MAX_TURN = 50000
  local ID_LENGTH = 36

  -- Lua's own conversion keeps only 14 digits, and '%.0f' is slow.
  local function digits(number)
    return string.format('%d%08d', math.floor(number / 1e8), number % 1e8)
  end

  local my_seen, my_reader, clock = 'seen ' .. me, 'reader ' .. me, digits(now)
  local yielded = {} -- the queues just released with q, whose first waiter acquire must wake

  -- Returns nil if nobody waits. Otherwise: how long barging may go on, whether
  -- the first waiter has been woken, whether we are in the queue, and whether as a reader.
  local function survey(queue)
    local notes = call('ZMSCORE', queue, 'due', 'woken', me, my_reader)
    if not notes[1] then return nil end
    local left = -notes[1] - now
    -- More than a turn is left only if the clock has stepped back.
    if left < 0 or left > MAX_TURN then left = 0 end
    return left, notes[2], notes[3], notes[4]
  end

  local function remove(queue, process)
    call('ZREM', queue, process, 'seen ' .. process, 'reader ' .. process, 'woken')
  end

  -- Returns the first live waiter, the time until it counts as dead, and whether it waits to read.
  -- The process named by asking counts as alive. With tries, a silent waiter gets no grace.
  local function first_waiter(queue, asking, tries)
    while true do
      local first = call('ZRANGEBYSCORE', queue, '0', '+inf', 'LIMIT', '0', '1')[1]
      if not first then
        call('DEL', queue)
        return nil
      end
      local notes = call('ZMSCORE', queue, 'seen ' .. first, 'reader ' .. first, 'missed')
      local lives = first == asking and PATIENCE or PATIENCE - math.abs(now + (notes[1] or 0))
      if lives <= 0 and not tries then
        local missed_for = notes[3] and math.abs(now + notes[3])
        if not missed_for or missed_for > -lives then -- the note is from before this one fell silent
          call('ZADD', queue, '-' .. clock, 'missed')
          missed_for = 0
        end
        lives = GRACE - missed_for
      elseif notes[3] then
        call('ZREM', queue, 'missed')
      end
      if lives > 0 then return first, lives, notes[2] end
      remove(queue, first)
    end
  end

  -- Returns a score behind every waiter: the time, or the last score plus one if that is later.
  local function last_place(queue)
    if not call('ZRANGEBYSCORE', queue, clock, '+inf', 'LIMIT', '0', '1')[1] then return clock end
    return string.format('%.0f', call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2] + 1)
  end

  local function enqueue(queue, place, queued)
    local joins = not queued and
      call('ZADD', queue, 'NX', place or last_place(queue), me, '-' .. clock, my_seen, '-' .. digits(now + turn), 'due') > 1
    if not joins then call('ZADD', queue, '-' .. clock, my_seen) end
    call('PEXPIRE', queue, '2000') -- twice the patience
  end

  local function tell(process, message)
    local channel = string.match(KEYS[1], '^(.*)fence{') .. 'wake:' -- by the name of the fence mark
    -- pcall: a user without channel rights must still be able to release.
    redis.pcall('PUBLISH', channel .. string.sub(process, 1, ID_LENGTH), message)
  end

  local function wake(lock, queue, first, reads)
    if not first or first == me then return end
    call('ZADD', queue, '-1', 'woken')
    if not reads then return tell(first, 'w' .. lock) end
    for _, process in ipairs((get_shares().leading_readers(queue))) do
      if process ~= me then tell(process, 'w' .. lock) end
    end
  end

  -- Follows a release, or any change to a share.
  local function released(lock, queue, verb, freed, place)
    if verb == 'q' and freed then -- the acquisition that follows reads the queue anyway
      yielded[queue] = true
      return
    end
    if verb == 'u' then enqueue(queue, place) end
    local left, woken, queued = survey(queue)
    -- A waiter that was woken and overtaken comes back by itself when it is due.
    if not left or ((verb == 'r' or verb == 'q') and woken and left > 0) then return end
    if (verb == 'l' or verb == 'k') and queued then remove(queue, me) end
    local first, _, reads = first_waiter(queue)
    local value = first and not freed and call('MGET', lock)[1]
    if not value or (is_shared(value) and get_shares().may_fit(lock, value, reads)) then wake(lock, queue, first, reads) end
  end

  -- Takes the whole lock with token, or else the weight that share asks for.
  -- Returns -1 for a grant, or how soon it is worth asking again without being woken.
  local function acquire(lock, queue, verb, token, place, share)
    local left, woken, queued, queued_to_read = survey(queue)
    local barging = not left or (left > 0 and turn > 0 and verb ~= 'y')
    local first, first_lives, first_reads
    if queued or not barging then first, first_lives, first_reads = first_waiter(queue, me, verb == 't') end

    local allowed, granted, value = barging or not first or first == me, nil, nil
    if share then
      granted = (allowed or share.is_next(queue, me)) and share.take()
    else
      granted = allowed and call('SET', lock, token, 'NX', 'PX', ttl)
      value = not granted and call('MGET', lock)[1]
      granted = granted or (value == token and call('PEXPIRE', lock, ttl) == 1)
    end
    if granted then
      if queued then
        remove(queue, me)
        local next_waiter, _, next_reads = first_waiter(queue)
        if next_waiter and first == me then call('ZADD', queue, '-' .. digits(now + turn), 'due') end
        -- Readers are woken together, so the next one knows already.
        if next_reads and woken and share and share.reads then
          share.others_know = call('ZADD', queue, '-1', 'woken')
        end
      end
      return -1
    end
    if verb == 't' then return 0 end

    if place == '0' then place = nil end
    enqueue(queue, place, queued)
    if share and share.reads then
      call('ZADD', queue, '-1', my_reader)
    elseif not queued or queued_to_read then
      if queued_to_read then call('ZREM', queue, my_reader) end
      -- Readers let more of their process join them until they hear that someone waits.
      if is_shared(value) then
        for _, reader in ipairs(get_shares().readers(lock, value)) do tell(reader, 'c' .. lock) end
      end
    end
    -- A process that has got its place back, and is first, should ask again at once.
    if place and not queued and not allowed and first_waiter(queue) == me then return 0 end
    if woken and left > 0 and (first == me or (share and share.is_next(queue, me))) then return left end
    local expiry = call('PTTL', lock)
    if expiry == -2 then -- free: kept for the first waiter, or only just expired
      if not woken or (yielded[queue] and left == 0) then wake(lock, queue, first, first_reads) end
      return first_lives or 0
    end
    return expiry < 0 and PATIENCE or math.min((expiry + 1) * 1000, PATIENCE)
  end

  return released, acquire
end
