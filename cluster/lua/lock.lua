-- Runs a batch of steps: releases first, then acquisitions. Safe to run twice.
--
-- KEYS  the fence mark, each step's lock, each step's queue
-- ARGV  1 the TTL, 2 this process, 3 the turn,
--       4 the steps' verbs, a letter each:
--           r  release                   t  take a free lock
--           l  release, leave the queue  w  take it or wait
--           u  release, join the queue   y  the same, never ahead of a waiter
--           q  like r, with a y to follow for the same lock
--           k  like l, but keep the lock taken for the milliseconds that precede the token
--           T, W, Y  like t, w and y, for a share: see shares.begin for what precedes the token
--       then each step's token, and then these, unless all are 0 (each argument costs time):
--       the last fence issued by hand-off, a fence to reserve with a grant, each step's place in the queue
-- Reply the fence of this batch's grants, the clock, and for each step:
--       a release 1 if it found its token, an acquisition -1 or microseconds to wait;
--       then for each share: its weight or -1, the holders' limit if that differs, 1 if others wait

local call = redis.call
local ttl, verbs = ARGV[1], ARGV[4]
local steps = #verbs
local TOKENS, PLACES, QUEUES = 4, 6 + steps, 1 + steps
local issued, reserve = ARGV[5 + steps] or '0', ARGV[6 + steps] or '0'
local _, releases = string.find(verbs, '^[rqluk]*')
local unusual = string.find(verbs, '[ukTWY]') -- spares the usual steps a look at their verbs

local contended = call('EXISTS', unpack(KEYS, QUEUES + 1)) > 0 or (unusual and string.find(verbs, 'u', 1, true))
local now, time = 0, nil
if contended or releases < steps then
  time = call('TIME')
  now = time[1] * 1000000 + time[2]
end
local shares, released, acquire
local function get_shares()
  shares = shares or load_shares(call)
  return shares
end
if contended then
  released, acquire = load_queues(call, now, ttl, ARGV[2], tonumber(ARGV[3]), get_shares)
end

local reply, values = {0, now, 0}, nil
if releases > 0 then
  -- MGET, unlike GET, does not fail on a key of another type.
  values = call('MGET', unpack(KEYS, 2, releases + 1))
  local ours = {}
  for step = 1, releases do
    local token, keep = ARGV[TOKENS + step], nil
    if unusual and string.sub(verbs, step, step) == 'k' then keep, token = string.match(token, '^(%d+) (.*)$') end
    local found = values[step] == token and token ~= ''
    if found and keep then
      -- Under another token, so that a late renewal cannot extend it.
      call('SET', KEYS[step + 1], 'al1 k' .. string.sub(token, 6), 'PX', keep)
    elseif found then
      ours[#ours + 1] = KEYS[step + 1]
    else
      -- Read again, since an earlier step may have changed a shared lock.
      local value = is_shared(values[step]) and call('MGET', KEYS[step + 1])[1]
      found, values[step] = value and get_shares().release(KEYS[step + 1], value, token, keep), false
    end
    reply[step + 2] = found and 1 or 0
  end
  if #ours > 0 then
    call('DEL', unpack(ours))
  else
    -- This changes nothing, but fails on a replica, whose word does not count.
    local probe = redis.pcall('ZREM', KEYS[QUEUES + 1], '')
    if type(probe) == 'table' and string.find(probe.err, 'READONLY') then return probe end
  end
end

-- A share must be able to shrink on a full server, which refuses only a script's first write.
if unusual and releases == 0 then redis.pcall('ZREM', KEYS[QUEUES + 1], '') end

-- This cannot wait: in a migrating slot, the next use of a deleted key aborts the script.
local mark, failure
if releases < steps or issued ~= '0' then
  local stored = redis.pcall('GET', KEYS[1]) or '0'
  mark = type(stored) == 'string' and #stored <= 16 and string.find(stored, '^%d+$') and tonumber(stored)
  if type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE', 1, true) then
    failure = stored
  elseif not mark then
    failure = redis.error_reply('BADVALUE the fence mark is not a whole number below 2^53')
  elseif issued ~= '0' and tonumber(issued) > mark then
    mark = tonumber(issued)
    call('SET', KEYS[1], issued)
  end
end

-- The releases are done, so a queue that cannot be used must not fail them. Its waiters poll.
for step = 1, contended and releases or 0 do
  local freed = values[step] -- an exclusive lock
  pcall(released, KEYS[step + 1], KEYS[QUEUES + step], string.sub(verbs, step, step), freed, ARGV[PLACES + step])
end

if releases < steps and failure then return failure end -- before any lock is taken

local granted, of_shares = false, nil
for step = releases + 1, steps do
  local lock, queue, token, wait = KEYS[step + 1], KEYS[QUEUES + step], ARGV[TOKENS + step], -1
  local is_share = unusual and string.find(verbs, '^%u', step)
  if is_share or contended or not call('SET', lock, token, 'NX', 'PX', ttl) then
    if not acquire then
      released, acquire = load_queues(call, now, ttl, ARGV[2], tonumber(ARGV[3]), get_shares)
    end
    local verb, place = string.sub(verbs, step, step), ARGV[PLACES + step]
    if is_share then
      local share = get_shares().begin(lock, token, tonumber(ttl))
      wait = share.take and acquire(lock, queue, string.lower(verb), nil, place, share) or (share.granted and -1 or 0)
      of_shares = of_shares or {}
      table.insert(of_shares, share.finish())
      table.insert(of_shares, share.other_limit)
      if share.changed and not share.others_know then released(lock, queue, 'r', false) end
      table.insert(of_shares, call('EXISTS', queue))
    else
      wait = acquire(lock, queue, verb, token, place)
    end
  end
  granted = granted or wait == -1
  reply[step + 2] = wait
end
for i = 1, of_shares and #of_shares or 0 do reply[steps + 2 + i] = of_shares[i] end

if not granted then return reply end

-- The clock keeps fences rising when the data is lost, the mark when the clock steps back.
if now > mark and reserve == '0' then
  reply[1] = now
  call('SET', KEYS[1], time[1] .. string.sub('00000' .. time[2], -6)) -- much quicker than formatting a number
else
  reply[1] = math.max(now, mark + 1)
  call('SET', KEYS[1], string.format('%.0f', math.max(reply[1], tonumber(reserve))))
end
return reply
