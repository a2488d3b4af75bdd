-- Finds out whether the server has lost data, and for how much longer nobody may enter.
--
-- The history is a sorted set. Each process has a stamp in it, which rises as
-- it uses the server. One that finds its stamp gone or lower has the evidence of a loss,
-- and nobody else can erase that evidence. The notes have negative scores:
--   "since"         when the history began, or was last found to have lost data
--   "pause"         until when nobody may enter
--   "lease <TTL>"   until when a lease of that length may be live
--   "evicted <run>" one more than the keys that this run of the server has evicted
--   "dropped"       the highest stamp that was dropped to keep the set small
--   "version"       changes with whatever a process must not miss
-- Times and lengths are microseconds, by the server's clock.
--
-- KEYS  the history
-- ARGV  1 this process, 2 its last confirmed stamp or 0, 3 the "since" it knows,
--       4 the longest lease it knows, 5 the lease it asks for now, 6 the server's run,
--       7 the keys evicted or -1 if unknown, 8 the count to compare with if there is no note, or -1
-- Reply the new stamp, the version, "since", the longest lease, the rest of the pause

local call, key, me, seen = redis.call, KEYS[1], ARGV[1], tonumber(ARGV[2])
local stamp = tonumber(call('ZSCORE', key, me) or '')
local MAX_PROCESSES, MAX_LEASE = 10000, 366 * 86400 * 1000000
local known_since, known_lease, lease = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local eviction, evicted, expected = 'evicted ' .. ARGV[6], tonumber(ARGV[7]), tonumber(ARGV[8])
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local function digits(number) return string.format('%.0f', number) end
local function note(name, value) call('ZADD', key, digits(-value), name) end

local notes, longest = {}, 0
local entries = call('ZRANGEBYSCORE', key, '-inf', '(0', 'WITHSCORES')
for i = 1, #entries, 2 do
  local name, value = entries[i], -(tonumber(entries[i + 1]) or 0)
  local length = tonumber(string.match(name, '^lease (%d+)$') or '')
  if value < 1 or value >= 2 ^ 53 or (length and (value < now or length > MAX_LEASE))
      or (evicted >= 0 and name ~= eviction and string.find(name, '^evicted ')) then
    call('ZREM', key, name)
  else
    notes[name], longest = value, math.max(longest, length or 0)
  end
end
if stamp and (stamp <= 0 or stamp >= 2 ^ 53) then stamp = nil end

local since, pause, outlast = notes.since, notes.pause or 0, math.max(longest, known_lease, lease)
local was_dropped = not stamp and since == known_since and (notes.dropped or 0) >= seen
if (stamp or 0) < seen and not was_dropped then
  -- If the history has begun anew since we last saw it, the loss came before that.
  if not since or since <= known_since then since = math.max(now, known_since + 1) end
  pause = math.max(pause, math.min(since, now) + outlast)
end
since = since or now

if evicted >= 0 then
  if notes[eviction] then expected = notes[eviction] - 1 end
  if evicted > 0 and expected >= 0 and evicted ~= expected then
    pause = math.max(pause, now + outlast)
  end
end

local version = notes.version
-- Also if it is over already, since it says which ticks may have been forgotten.
if pause > (notes.pause or 0) then note('pause', pause) end
if not version or since ~= notes.since or lease > longest or (pause > now and pause ~= notes.pause) then
  version = math.max(now, (version or 0) + 1)
  call('ZADD', key, digits(-version), 'version', digits(-since), 'since')
end
if evicted >= 0 and notes[eviction] ~= evicted + 1 then note(eviction, evicted + 1) end
-- Twice the lease, so that this process need not come back here before one has passed.
local live = 'lease ' .. digits(lease)
note(live, math.max(notes[live] or 0, now + 2 * lease))

if not stamp then
  local oldest = call('ZRANGE', key, -MAX_PROCESSES, -MAX_PROCESSES, 'WITHSCORES')
  if oldest[1] and (tonumber(oldest[2]) or 0) > 0 then
    call('ZREM', key, oldest[1])
    note('dropped', math.max(notes.dropped or 0, tonumber(oldest[2])))
  end
end
stamp = math.max(now, seen + 1, (stamp or 0) + 1)
call('ZADD', key, digits(stamp), me)

local rest = math.min(math.max(pause - now, 0), MAX_LEASE)
return {stamp, version, since, math.max(longest, lease, rest), rest}
